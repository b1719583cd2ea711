#ifndef COMM_COMMUNICATOR_H_
#define COMM_COMMUNICATOR_H_

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "comm/plugin.h"

namespace lockstep::comm {

enum class DataType { kUint8, kInt32, kInt64, kFloat16, kBFloat16, kFloat32, kFloat64 };
enum class ReduceOp { kSum, kProduct, kMin, kMax };

constexpr size_t SizeOf(DataType dtype) {
  constexpr size_t kSizes[] = {1, 4, 8, 2, 2, 4, 8};
  return kSizes[static_cast<int>(dtype)];
}

// The caller's memory: on the communicator's GPU if it has one, else on the host.
struct Buffer {
  void* data = nullptr;
  size_t count = 0;
  DataType dtype = DataType::kUint8;

  size_t bytes() const { return count * SizeOf(dtype); }
};

// A run of a buffer's elements.
struct Slice {
  size_t offset = 0;
  size_t count = 0;
};

struct CallOptions {
  void* stream = nullptr;  // The cudaStream_t, if the communicator has a GPU.
  std::string_view label;  // Names the collective in errors, such as "gradient bucket 3". Copied.
  // Whether `stream` is being captured into a CUDA graph; the call then counts as finished. Capture in thread-local
  // mode, as the watchdog queries earlier collectives' events.
  bool capturing = false;
};

// Collectives over all ranks of a Job, which makes and owns it. Every rank must issue the same ones in the same order.
// Any thread may call, but never two at once, Abort aside.
//
// A failed collective fails the whole job and returns the job's root cause, as does every later call. The library may
// touch its buffers until Job::Fail has returned.
class Communicator {
 public:
  virtual ~Communicator() = default;

  virtual int rank() const = 0;
  virtual int size() const = 0;
  virtual int cuda_device() const = 0;  // -1 with host memory.
  virtual const PluginInfo& plugin() const = 0;

  // With host memory these block, on the caller's thread. With a GPU they enqueue on options.stream and return; an
  // error that comes later fails the job.
  virtual absl::Status AllReduce(Buffer buffer, ReduceOp op = ReduceOp::kSum, const CallOptions& options = {}) = 0;
  virtual absl::Status Broadcast(Buffer buffer, int root = 0, const CallOptions& options = {}) = 0;
  // `receive` holds size() times `send`, which is either this rank's place in it or apart from it.
  virtual absl::Status AllGather(Buffer send, Buffer receive, const CallOptions& options = {}) = 0;
  // Slice to[r] of `send` goes to rank r, and slice from[r] of `receive` comes from it. Slices may be empty, and those
  // in `to` may overlap each other. The two buffers may be one if no slice in `from` overlaps another slice.
  virtual absl::Status AllToAll(Buffer send, std::span<const Slice> to, Buffer receive, std::span<const Slice> from,
                                const CallOptions& options = {}) = 0;
  virtual absl::Status Barrier(const CallOptions& options = {}) = 0;

  // Every rank's `value`, by rank, over the job's own connections. It blocks, but waits for no stream and for no
  // collective of the plugin. It counts as a call of the Job.
  virtual absl::StatusOr<std::vector<std::string>> AllGatherOnHost(std::string value, std::string_view label) = 0;

  // Blocks until all collectives that were enqueued have finished on the GPU.
  virtual absl::Status Drain() = 0;
  // In place of Drain, before a user's program is given the results of all that is enqueued. An abort would let the
  // GPU go on with their data missing, and the program might save what came of it. So if the job fails and one of them
  // does not finish, the process ends with the job's error.
  virtual absl::Status Guarantee() = 0;

  // Fails the job with `why`, which ends a call that another thread is blocked in.
  virtual void Abort(const absl::Status& why) = 0;
};

}  // namespace lockstep::comm

#endif  // COMM_COMMUNICATOR_H_
