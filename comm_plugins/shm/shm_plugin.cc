// The plugin for one host. Each rank has a ring of shared memory to each other rank.
#include <algorithm>
#include <cstring>
#include <memory>
#include <span>
#include <thread>
#include <utility>
#include <vector>

#include "comm/abi/lockstep_comm.h"
#include "comm_plugins/kit/host_comm.h"
#include "comm_plugins/kit/plugin.h"
#include "comm_plugins/kit/reduce.h"
#include "comm_plugins/kit/status.h"
#include "comm_plugins/kit/waiting.h"
#include "comm_plugins/shm/segment.h"

namespace lockstep::plugin {
namespace {

// In the barrier's word, above its count of arrivals. Once it is set the count stands still, so all ranks see a barrier
// either complete or broken.
constexpr uint64_t kAborted = uint64_t{1} << 63;
// The receiver can copy one piece while the sender copies the next.
constexpr size_t kPieceBytes = 32 << 10;
constexpr size_t kMostBytesToReduce = 1 << 20;  // At a time.

class ShmTransport final : public Transport {
 public:
  explicit ShmTransport(const LockstepConfig& config) : rank_(config.rank), size_(config.size), segment_(size_) {}

  Status Connect(const LockstepConfig& config) { return size_ == 1 ? Status() : segment_.Connect(config); }

  Status AllReduce(const Collective& collective) override {
    const size_t bytes = collective.count * ElementSize(collective.type);
    for (size_t first = 0; first < bytes; first += kMostBytesToReduce) {
      const size_t count = std::min(kMostBytesToReduce, bytes - first) / ElementSize(collective.type);
      PLUGIN_RETURN_IF_ERROR(
          ReducePiece(collective, const_cast<std::byte*>(collective.send) + first, collective.receive + first, count));
    }
    return {};
  }

  Status Broadcast(const Collective& collective) override {
    const Message from_root = {collective.root, collective.receive, collective.count};
    if (rank_ != collective.root) return Exchange({}, {&from_root, 1});
    return Exchange(WithEachPeer([&](int peer) { return Message{peer, from_root.data, from_root.size}; }), {});
  }

  Status Exchange(std::span<const Message> sends, std::span<const Message> receives) override {
    sends_.assign(sends.begin(), sends.end());
    receives_.assign(receives.begin(), receives.end());
    while (!sends_.empty() || !receives_.empty()) PLUGIN_RETURN_IF_ERROR(Await([this] { return MovePieces(); }));
    return {};
  }

  Status Barrier() override {
    std::atomic<uint64_t>& word = segment_.barrier();
    for (uint64_t seen = word; (seen & kAborted) == 0 && !word.compare_exchange_weak(seen, seen + 1);) continue;
    arrivals_due_ += size_;
    return Await([&] { return (word & ~kAborted) >= arrivals_due_; });
  }

  void Interrupt() override {
    if (size_ > 1) segment_.barrier() |= kAborted;
  }

 private:
  std::vector<Message> WithEachPeer(const auto& message_of) const {
    std::vector<Message> messages;
    for (int distance = 1; distance < size_; ++distance) {
      if (const Message message = message_of((rank_ + distance) % size_); message.size > 0) messages.push_back(message);
    }
    return messages;
  }

  // Each rank reduces one slice, and hands it to all.
  Status ReducePiece(const Collective& collective, std::byte* send, std::byte* receive, size_t count) {
    const size_t element = ElementSize(collective.type);
    const auto slice_of = [&](std::byte* all, int rank) {
      const size_t begin = count * rank / size_, end = count * (rank + 1) / size_;
      return Message{rank, all + begin * element, (end - begin) * element};
    };
    const Message own = slice_of(receive, rank_);
    inbox_.resize(own.size * size_);
    const auto term_of = [&](int peer) { return Message{peer, inbox_.data() + peer * own.size, own.size}; };
    PLUGIN_RETURN_IF_ERROR(
        Exchange(WithEachPeer([&](int peer) { return slice_of(send, peer); }), WithEachPeer(term_of)));
    for (const std::byte* sum = slice_of(send, rank_).data; const Message& term : WithEachPeer(term_of))
      Reduce(collective.type, collective.op, own.data, std::exchange(sum, own.data), term.data, own.size / element);
    return Exchange(WithEachPeer([&](int peer) { return Message{peer, own.data, own.size}; }),
                    WithEachPeer([&](int peer) { return slice_of(receive, peer); }));
  }

  // Returns whether any byte has moved.
  bool MovePieces() {
    const size_t ring_bytes = segment_.ring_bytes();
    bool moved = false;
    const auto move = [&](Message& message, std::byte* ring, std::atomic<uint64_t>& own, uint64_t limit, bool sends) {
      const uint64_t done = own.load(std::memory_order_relaxed), at = done & (ring_bytes - 1);
      const size_t size = std::min({message.size, limit - done, ring_bytes - at, kPieceBytes});
      if (size == 0) return;
      sends ? std::memcpy(ring + at, message.data, size) : std::memcpy(message.data, ring + at, size);
      // Each message starts on a cache line, at both ends.
      own.store((done + size + 63) / 64 * 64, std::memory_order_release);
      message.data += size;
      message.size -= size;
      moved = true;
    };
    for (Message& message : sends_) {
      Counts& counts = segment_.counts(rank_, message.peer);
      move(message, segment_.ring(rank_, message.peer), counts.written, counts.read + ring_bytes, /*sends=*/true);
    }
    for (Message& message : receives_) {
      Counts& counts = segment_.counts(message.peer, rank_);
      move(message, segment_.ring(message.peer, rank_), counts.read, counts.written, /*sends=*/false);
    }
    for (std::vector<Message>* left : {&sends_, &receives_})
      std::erase_if(*left, [](const Message& message) { return message.size == 0; });
    return moved;
  }

  // What was there before an abort still counts. The peer may be waiting for this very core, so each try gives it up.
  Status Await(const auto& is_done) {
    bool done = is_done();
    if (!done) {
      Poll(DeadlineIn(LOCKSTEP_FOREVER), [&] {
        std::this_thread::yield();
        const bool aborted = (segment_.barrier() & kAborted) != 0;
        return (done = is_done()) || aborted;
      });
    }
    return done ? Status() : Status{LOCKSTEP_FAILED, "a rank has aborted the communicator."};
  }

  const int rank_, size_;
  Segment segment_;
  uint64_t arrivals_due_ = 0;
  std::vector<Message> sends_, receives_;  // What is left of the exchange under way.
  std::vector<std::byte> inbox_;
};

}  // namespace

const LockstepInfo& Describe() {
  static const LockstepInfo info = {sizeof info, LOCKSTEP_HOST_MEMORY | LOCKSTEP_NEEDS_STORE | LOCKSTEP_ATOMIC_BARRIER,
                                    "shm", "shared memory", ""};
  return info;
}

Status Create(const LockstepConfig& config, std::unique_ptr<LockstepComm>& comm) {
  auto transport = std::make_unique<ShmTransport>(config);
  PLUGIN_RETURN_IF_ERROR(transport->Connect(config));
  comm = MakeHostComm(config, std::move(transport));
  return {};
}

Status Shutdown() { return {}; }

}  // namespace lockstep::plugin
