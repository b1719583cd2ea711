// The life of one NCCL communicator. It is a non-blocking one, as only that kind can be aborted safely while it waits
// for its peers. The price is a thread that NCCL starts for each call.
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
#include "comm_plugins/kit/store.h"
#include "comm_plugins/kit/waiting.h"

namespace lockstep::plugin::nccl {

// Under which rank 0 puts the communicator's id in the store.
inline constexpr char kIdKey[] = "nccl_id";

Status CheckCuda(cudaError_t result, const char* function);

// While one thread captures a graph in global mode, CUDA lets no other thread query an event or free memory, unless
// that thread is in this scope.
class BesideCaptures {
 public:
  BesideCaptures() { cudaThreadExchangeStreamCaptureMode(&mode_); }
  BesideCaptures(const BesideCaptures&) = delete;
  ~BesideCaptures() { cudaThreadExchangeStreamCaptureMode(&mode_); }

 private:
  cudaStreamCaptureMode mode_ = cudaStreamCaptureModeRelaxed;
};

// Break may be called from any thread, the rest from one at a time.
class Channel {
 public:
  using Call = std::function<ncclResult_t(ncclComm_t&)>;
  // Is asked again and again during a wait, and ends it with an error.
  using Patience = std::function<Status()>;

  explicit Channel(const LockstepConfig& config);
  // Waits for NCCL to end, but never past the time-out. Break a channel first whose kernels may never end.
  ~Channel();

  Status Connect(const LockstepConfig& config, const Store& store, const Patience& patience);

  // Makes the GPU current on this thread, and leaves it so: switching back to a thread's default, GPU 0, would make a
  // context there.
  Status UseDevice() const;

  // Returns once NCCL has done the call's work on the host, such as putting kernels on a stream.
  Status Issue(const Call& call, const Patience& patience = {});

  // The channel's failure, asynchronous errors included.
  Status Health();

  // Stops the kernels and fails all later calls. Returns the first failure, the cause of any later one.
  Status Break(Status cause);

  // A byte for each rank to send and one for each to receive, on the GPU.
  std::byte* scratch() const { return static_cast<std::byte*>(scratch_); }

 private:
  // Makes one call, which returns at once. Gives LOCKSTEP_PENDING while NCCL works on it in the background.
  Status Enter(const Call& call);
  void StartTeardown(ncclResult_t (*end)(ncclComm_t));

  const int device_;
  const int64_t timeout_ms_;
  void* scratch_ = nullptr;

  std::mutex mutex_;  // Guards the rest. It is held inside NCCL, so that no abort begins while a thread is there.
  ncclComm_t comm_ = nullptr;
  Status failure_;
  std::future<void> teardown_;
};

}  // namespace lockstep::plugin::nccl

#define RETURN_IF_CUDA_ERROR(function, ...) \
  PLUGIN_RETURN_IF_ERROR(::lockstep::plugin::nccl::CheckCuda(function(__VA_ARGS__), #function))

#endif  // LOCKSTEP_COMM_PLUGINS_NCCL_CHANNEL_H_
