#include "comm/wire/connection.h"

#include <sys/socket.h>

#include <algorithm>
#include <cerrno>
#include <cstring>

namespace lockstep::comm {
namespace {

// Bounds one Pump, so that a large message doesn't keep its thread from the heartbeats.
constexpr size_t kBytesPerTurn = 4 << 20;

bool TryLater() { return errno == EAGAIN || errno == EINTR; }

}  // namespace

void Connection::Send(Frame frame) {
  if (closed()) return;
  const std::string_view bytes = *outbox_.emplace_back(std::move(frame));
  if (own_signer_) {
    const std::string signature =
        own_signer_->Sign(static_cast<uint32_t>(KindOf(outbox_.back())), bytes.substr(sizeof(FrameHeader)));
    outbox_.push_back(std::make_shared<std::string>(signature));
  }
  Flush();
}

void Connection::Authenticate(std::string_view secret, const std::string& rank_challenge,
                              const std::string& hub_challenge, bool as_hub) {
  own_signer_.emplace(secret, Pack(Fields{as_hub ? "hub" : "rank", rank_challenge, hub_challenge}));
  peer_signer_.emplace(secret, Pack(Fields{as_hub ? "rank" : "hub", rank_challenge, hub_challenge}));
}

void Connection::Deliver(const std::string& body, std::vector<Message>& inbox) {
  if (!peer_signer_) return inbox.push_back({header_.kind, Unpack(body)});
  const std::string_view content = std::string_view(body).substr(0, header_.size);
  if (peer_signer_->Verify(static_cast<uint32_t>(header_.kind), content, body.substr(content.size()))) {
    return inbox.push_back({header_.kind, Unpack(content), /*verified=*/true});
  }
  forged_ = true;
  // The peer learns that the secrets differ, and gets nothing to test guesses against.
  own_signer_.emplace(NewChallenge(), "");
  Send(Encode(Kind::kNone));
  Close();
}

void Connection::Flush() {
  for (size_t budget = kBytesPerTurn; budget > 0 && !outbox_.empty();) {
    const std::string_view rest = std::string_view(*outbox_.front()).substr(sent_);
    const ssize_t count = send(socket_.get(), rest.data(), std::min(rest.size(), budget), MSG_NOSIGNAL);
    if (count < 0) {
      // The peer's last words may still be waiting to be read; reading then finds the end.
      if (!TryLater()) outbox_.clear(), sent_ = 0;
      return;
    }
    budget -= count;
    sent_ += count;
    if (sent_ == outbox_.front()->size()) outbox_.pop_front(), sent_ = 0;
  }
}

bool Connection::Pump(std::vector<Message>& inbox) {
  Flush();
  size_t total = 0;
  while (!closed() && total < kBytesPerTurn) {
    const bool in_header = received_ < sizeof(header_);
    char* target = in_header ? reinterpret_cast<char*>(&header_) + received_ : &body_[received_ - sizeof(header_)];
    const ssize_t count = recv(socket_.get(), target, sizeof(header_) + body_.size() - received_, 0);
    if (count <= 0) {
      if (count == 0 || !TryLater()) Close();
      break;
    }
    total += count;
    received_ += count;
    if (in_header && received_ == sizeof(header_)) {
      garbled_ = header_.magic != FrameHeader().magic || header_.size > largest_;
      if (garbled_) {
        Close();
        break;
      }
      body_.resize(header_.size + (peer_signer_ ? Signer::kBytes : 0));
    }
    if (received_ == sizeof(header_) + body_.size()) {
      Deliver(std::exchange(body_, {}), inbox);
      received_ = 0;
    }
  }
  return total > 0;
}

pollfd Connection::Interest() const {
  return {.fd = socket_.get(), .events = static_cast<int16_t>(outbox_.empty() ? POLLIN : POLLIN | POLLOUT)};
}

}  // namespace lockstep::comm
