#ifndef COMM_CONTROL_CONNECTION_H_
#define COMM_CONTROL_CONNECTION_H_

#include <poll.h>

#include <cstdint>
#include <deque>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "comm/control/descriptor.h"
#include "comm/control/signer.h"

namespace lockstep::comm {

using Fields = std::vector<std::string>;

// Several strings as one, and back. Unpack drops a malformed tail.
std::string Pack(std::span<const std::string> fields);
Fields Unpack(std::string_view packed);

// The fields of each kind follow it. These numbers, the frame and a kHello's first field never change, so that
// different releases can name each other.
enum class Kind : uint32_t {
  kNone,
  kHello,         // To the hub: a Hello.
  kVerdict,       // To a rank: a Verdict. The last message.
  kMembershiped,  // To a rank: nothing. The hub waits for the others.
  kRoster,        // To a rank: a Roster. All have come.
  kHeartbeat,     // To the hub: the Progress of each communicator. To a rank: nothing.
  kSet,           // To the hub: key, value. To a rank: any number of those.
  kCollect,       // To the hub: route, name, value. To a rank: the values routed to it, or one for all alike.
  kComplaint,     // To the hub: a Complaint.
  kChallenge,  // With a secret, the first message each way, the rank's first: random bytes. All later ones are signed.
  kTraffic,    // To the hub: how many bytes the rank's plugins have received since its last kTraffic.
  // The rest are for open jobs.
  kInterruption,  // To a rank: a status that says who is gone. It is to regroup.
  kRegroup,       // To the hub: "admit" or nothing. A kRoster answers, once all that are left have sent it.
  kReady,         // To the hub, from a newcomer that has started up: its seat. A kRoster admits it.
  kWithdrawal,    // To the hub: an event and its cause. A kVerdict answers.
  kReport,        // To a launcher: a Report.
};

struct Message {
  Kind kind;
  Fields fields;
  bool verified = false;  // Whether it came with the right signature.
};

// An encoded message, which many connections can share.
using Frame = std::shared_ptr<const std::string>;
Frame Encode(Kind kind, std::span<const std::string> fields = {});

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

  struct Header {
    char magic[4];
    Kind kind;
    uint64_t size;
  };

 private:
  void Flush();
  void Deliver(const std::string& body, std::vector<Message>& inbox);

  Descriptor socket_;
  std::deque<Frame> outbox_;
  size_t sent_ = 0;  // Of the first frame.
  Header header_{};
  std::string body_;
  size_t received_ = 0;  // Of the header and the body.
  uint64_t largest_ = 1 << 22;
  bool garbled_ = false;
  std::optional<Signer> own_signer_;
  std::optional<Signer> peer_signer_;
  bool forged_ = false;
};

}  // namespace lockstep::comm

#endif  // COMM_CONTROL_CONNECTION_H_
