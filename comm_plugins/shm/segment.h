// The memory that the ranks of one communicator share.
#ifndef LOCKSTEP_COMM_PLUGINS_SHM_SEGMENT_H_
#define LOCKSTEP_COMM_PLUGINS_SHM_SEGMENT_H_

#include <atomic>
#include <cstddef>
#include <cstdint>

#include "comm/abi/lockstep_comm.h"
#include "comm_plugins/kit/status.h"

namespace lockstep::plugin {

// How far the bytes from one rank to another have come. Each count has one writer, and a cache line of its own.
struct Counts {
  alignas(64) std::atomic<uint64_t> written;
  alignas(64) std::atomic<uint64_t> read;
};

// A System V segment, which has no name and no file, so that Linux frees it however its processes end.
class Segment {
 public:
  explicit Segment(int ranks);
  Segment(const Segment&) = delete;
  ~Segment();

  // Rank 0 makes it. All wait until all have it.
  Status Connect(const LockstepConfig& config);

  // All of these start at zero.
  std::atomic<uint64_t>& barrier() const { return header_->barrier; }
  Counts& counts(int from, int to) const { return reinterpret_cast<Counts*>(header_ + 1)[from * ranks_ + to]; }
  std::byte* ring(int from, int to) const {
    return reinterpret_cast<std::byte*>(&counts(ranks_, 0)) + (from * ranks_ + to) * ring_bytes_;
  }
  size_t ring_bytes() const { return ring_bytes_; }  // A power of two.

 private:
  struct alignas(64) Header {
    uint64_t token;  // Tells it from a segment with the same number on another host.
    std::atomic<uint64_t> barrier;
  };

  size_t bytes() const { return sizeof(Header) + ranks_ * ranks_ * (sizeof(Counts) + ring_bytes_); }
  bool Attach(int id);

  const size_t ranks_, ring_bytes_;
  Header* header_ = nullptr;
};

}  // namespace lockstep::plugin

#endif  // LOCKSTEP_COMM_PLUGINS_SHM_SEGMENT_H_
