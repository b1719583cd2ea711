// The life of one NCCL communicator. It is a blocking one, since a non-blocking one starts a thread for each call. The
// calls that wait for peers, in set-up and teardown, run on threads that can be left behind.
#ifndef LOCKSTEP_COMM_PLUGINS_NCCL_CHANNEL_H_
#define LOCKSTEP_COMM_PLUGINS_NCCL_CHANNEL_H_

#include <cuda_runtime_api.h>
#include <nccl.h>

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <future>
#include <memory>
#include <mutex>

#include "comm/abi/lockstep_comm.h"
#include "comm_plugins/kit/status.h"
#include "comm_plugins/kit/waiting.h"

namespace lockstep::plugin::nccl {

Status CheckCuda(cudaError_t result, const char* function);

// Break may be called from any thread, the rest from one at a time.
class Channel {
 public:
  using Call = std::function<ncclResult_t(ncclComm_t)>;

  explicit Channel(const LockstepConfig& config);
  // Waits for NCCL to end, but never past the time-out. Break a channel first whose kernels may never end.
  ~Channel();

  Status Connect(const LockstepConfig& config, Clock::time_point deadline);

  // Makes the GPU current on this thread, and leaves it so: switching back to a thread's default, GPU 0, would make a
  // context there.
  Status UseDevice() const;

  // For a call that only puts kernels on a stream.
  Status Issue(const Call& call);
  // For one that waits for peers. It may outlive the deadline, so it must own all that it uses.
  Status IssueBefore(Clock::time_point deadline, Call call);

  // The channel's failure, asynchronous errors included.
  Status Health();

  // Stops the kernels and fails all later calls. Returns the first failure, the cause of any later one.
  Status Break(Status cause);

  // A byte for each rank to send and one for each to receive, on the GPU.
  std::byte* scratch() const { return static_cast<std::byte*>(scratch_); }

 private:
  // Shared with the threads that are left behind.
  struct Handle {
    ncclResult_t Use(const Call& call);

    std::timed_mutex in_use;
    std::atomic<ncclComm_t> comm = nullptr;  // Null until connected, and once the teardown has begun.
  };

  Status Await(Clock::time_point deadline, std::function<ncclResult_t()> call);
  Status Failure();
  void StartTeardown(ncclResult_t (*end)(ncclComm_t));

  const int device_;
  const int64_t timeout_ms_;
  const std::shared_ptr<Handle> handle_ = std::make_shared<Handle>();
  void* scratch_ = nullptr;

  std::mutex mutex_;  // Guards the rest, and is never held inside NCCL.
  Status failure_;
  std::future<ncclResult_t> teardown_;
};

}  // namespace lockstep::plugin::nccl

#define RETURN_IF_CUDA_ERROR(function, ...) \
  PLUGIN_RETURN_IF_ERROR(::lockstep::plugin::nccl::CheckCuda(function(__VA_ARGS__), #function))

#endif  // LOCKSTEP_COMM_PLUGINS_NCCL_CHANNEL_H_
