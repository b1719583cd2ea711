#ifndef COMM_WIRE_CONNECTION_H_
#define COMM_WIRE_CONNECTION_H_

#include <poll.h>

#include <cstdint>
#include <deque>
#include <optional>
#include <string>
#include <vector>

#include "comm/wire/descriptor.h"
#include "comm/wire/message.h"
#include "comm/wire/signer.h"

namespace lockstep::comm {

// Messages over a socket. Nothing blocks. For one thread at a time.
class Connection {
 public:
  explicit Connection(Descriptor socket) : socket_(std::move(socket)) {}

  void Send(Frame frame);
  // Sends and receives what it can, and appends whole messages to `inbox`. Returns whether any bytes came.
  bool Pump(std::vector<Message>& inbox);
  // What to wait for before the next Pump.
  pollfd Interest() const;

  // From now on signs each message, and closes at the first that comes without the peer's signature. As the signatures
  // depend on both challenges, each end's first message is its response to the other's.
  void Authenticate(std::string_view secret, const std::string& rank_challenge, const std::string& hub_challenge,
                    bool as_hub);
  bool authenticating() const { return own_signer_.has_value(); }
  // Whether it was closed because of a wrong signature.
  bool forged() const { return forged_; }

  // A stranger's messages must be small.
  void Trust() { largest_ = INT64_MAX; }
  void Close() { socket_.Close(); }
  bool closed() const { return !socket_.valid(); }
  // Whether it was closed because the peer speaks another protocol.
  bool garbled() const { return garbled_; }
  const Descriptor& socket() const { return socket_; }

 private:
  void Flush();
  void Deliver(const std::string& body, std::vector<Message>& inbox);

  Descriptor socket_;
  std::deque<Frame> outbox_;
  size_t sent_ = 0;  // Of the first frame.
  FrameHeader header_;
  std::string body_;
  size_t received_ = 0;  // Of the header and the body.
  uint64_t largest_ = 1 << 22;
  bool garbled_ = false;
  std::optional<Signer> own_signer_;
  std::optional<Signer> peer_signer_;
  bool forged_ = false;
};

}  // namespace lockstep::comm

#endif  // COMM_WIRE_CONNECTION_H_
