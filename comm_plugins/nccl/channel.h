// The life of one non-blocking NCCL communicator: no call here waits inside NCCL, so an abort always gets through.
#ifndef LOCKSTEP_COMM_PLUGINS_NCCL_CHANNEL_H_
#define LOCKSTEP_COMM_PLUGINS_NCCL_CHANNEL_H_

#include <cuda_runtime_api.h>
#include <nccl.h>

#include <cstddef>
#include <cstdint>
#include <functional>
#include <future>
#include <mutex>

#include "comm/abi/lockstep_comm.h"
#include "comm_plugins/kit/status.h"
#include "comm_plugins/kit/waiting.h"

namespace lockstep::plugin::nccl {

Status CheckCuda(cudaError_t result, const char* function);

// Break may be called from any thread, the rest from one at a time.
class Channel {
 public:
  explicit Channel(const LockstepConfig& config);
  // Waits for the issued work and for the peers unless broken, and never past the time-out.
  ~Channel();

  Status Connect(const LockstepConfig& config, Clock::time_point deadline);

  // Makes the GPU current on this thread, and leaves it so: switching back to a thread's default, GPU 0, would make a
  // context there.
  Status UseDevice() const;

  // Calls NCCL, then waits until NCCL has put the call's kernels on their stream.
  Status Issue(const std::function<ncclResult_t(ncclComm_t)>& call, Clock::time_point deadline);

  // The channel's failure, asynchronous errors included. LOCKSTEP_PENDING while a call is being issued.
  Status Health();

  // Stops the kernels and fails all later calls. Returns the first failure, the cause of any later one.
  Status Break(Status cause);

  // A byte for each rank to send and one for each to receive, on the GPU.
  std::byte* scratch() const { return static_cast<std::byte*>(scratch_); }

 private:
  Status Settle(Clock::time_point deadline);
  // These need the lock.
  Status Judge(ncclResult_t result);
  Status BreakLocked(Status cause);
  void StartTeardown(ncclResult_t (*end)(ncclComm_t));

  const int device_;
  const int64_t timeout_ms_;
  void* scratch_ = nullptr;

  std::mutex mutex_;  // Guards the rest, and keeps every other call out of NCCL once the abort begins.
  ncclComm_t comm_ = nullptr;
  Status failure_;
  std::future<void> teardown_;
};

}  // namespace lockstep::plugin::nccl

#define RETURN_IF_CUDA_ERROR(function, ...) \
  PLUGIN_RETURN_IF_ERROR(::lockstep::plugin::nccl::CheckCuda(function(__VA_ARGS__), #function))

#endif  // LOCKSTEP_COMM_PLUGINS_NCCL_CHANNEL_H_
