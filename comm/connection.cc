#include "comm/connection.h"

#include <sys/socket.h>

#include <algorithm>
#include <cerrno>
#include <cstring>

namespace lockstep::comm {
namespace {

constexpr Connection::Header kBlankHeader = {.magic = {'L', 'K', 'S', 'T'}};
// Bounds one Pump, so that a large message doesn't keep its thread from the heartbeats.
constexpr size_t kBytesPerTurn = 4 << 20;

size_t PackedSize(std::span<const std::string> fields) {
  size_t size = 0;
  for (const std::string& field : fields) size += sizeof(uint64_t) + field.size();
  return size;
}

std::string PackAfter(std::string packed, std::span<const std::string> fields) {
  packed.reserve(packed.size() + PackedSize(fields));
  for (const std::string& field : fields) {
    const uint64_t size = field.size();
    packed.append(reinterpret_cast<const char*>(&size), sizeof(size)).append(field);
  }
  return packed;
}

bool TryLater() { return errno == EAGAIN || errno == EINTR; }

}  // namespace

std::string Pack(std::span<const std::string> fields) { return PackAfter("", fields); }

Fields Unpack(std::string_view packed) {
  Fields fields;
  for (uint64_t size = 0; packed.size() >= sizeof(size); packed.remove_prefix(size)) {
    memcpy(&size, packed.data(), sizeof(size));
    packed.remove_prefix(sizeof(size));
    if (size > packed.size()) break;
    fields.emplace_back(packed.substr(0, size));
  }
  return fields;
}

Frame Encode(Kind kind, std::span<const std::string> fields) {
  Connection::Header header = kBlankHeader;
  header.kind = kind;
  header.size = PackedSize(fields);
  return std::make_shared<std::string>(PackAfter({reinterpret_cast<const char*>(&header), sizeof(header)}, fields));
}

void Connection::Send(Frame frame) {
  if (closed()) return;
  outbox_.push_back(std::move(frame));
  Flush();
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
    const bool in_header = received_ < sizeof(Header);
    char* target = in_header ? reinterpret_cast<char*>(&header_) + received_ : &body_[received_ - sizeof(Header)];
    const ssize_t count = recv(socket_.get(), target, sizeof(Header) + body_.size() - received_, 0);
    if (count <= 0) {
      if (count == 0 || !TryLater()) Close();
      break;
    }
    total += count;
    received_ += count;
    if (in_header && received_ == sizeof(Header)) {
      garbled_ = !std::ranges::equal(header_.magic, kBlankHeader.magic) || header_.size > largest_;
      if (garbled_) {
        Close();
        break;
      }
      body_.resize(header_.size);
    }
    if (received_ == sizeof(Header) + body_.size()) {
      inbox.push_back({header_.kind, Unpack(std::exchange(body_, {}))});
      received_ = 0;
    }
  }
  return total > 0;
}

pollfd Connection::Interest() const {
  return {.fd = socket_.get(), .events = static_cast<int16_t>(outbox_.empty() ? POLLIN : POLLIN | POLLOUT)};
}

}  // namespace lockstep::comm
