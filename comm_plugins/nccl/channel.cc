#include "comm_plugins/nccl/channel.h"

#include <cstring>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "comm_plugins/kit/store.h"
#include "comm_plugins/nccl/environment.h"

namespace lockstep::plugin::nccl {
namespace {

// NCCL wants no other thread inside it during an abort. But a call that is still there after this long is stuck behind
// the very kernels that the abort ends.
constexpr std::chrono::seconds kWaitBeforeAbort(1);

Status Explain(ncclResult_t result) {
  const std::string detail = ncclGetLastError(nullptr);
  const bool shared_gpu =
      detail.find("Duplicate GPU") != std::string::npos || detail.find("same GPU") != std::string::npos;
  return {LOCKSTEP_FAILED,
          std::string("NCCL failed: ") + ncclGetErrorString(result) + (detail.empty() ? "" : ": " + detail) +
              (shared_gpu ? "\nNCCL needs a GPU for each process. Start fewer with --processes, or use --comm=gloo."
                          : "\nSet NCCL_DEBUG=INFO to see more, or try --comm=gloo.")};
}

Status ShareId(const LockstepConfig& config, const Store& store, ncclUniqueId& id) {
  if (config.rank == 0) {
    if (const ncclResult_t result = ncclGetUniqueId(&id); result != ncclSuccess) return Explain(result);
    return store.Set("nccl_id", id.internal);
  }
  std::vector<char> bytes;
  PLUGIN_RETURN_IF_ERROR(store.Get("nccl_id", bytes));
  if (bytes.size() != sizeof id) return {LOCKSTEP_FAILED, "rank 0 sent no NCCL id.\nRun the same build on all hosts."};
  std::memcpy(&id, bytes.data(), sizeof id);
  return {};
}

std::future<ncclResult_t> InBackground(int device, std::function<ncclResult_t()> call) {
  std::packaged_task<ncclResult_t()> task([device, call = std::move(call)] {
    return cudaSetDevice(device) == cudaSuccess ? call() : ncclUnhandledCudaError;
  });
  std::future<ncclResult_t> outcome = task.get_future();
  std::thread(std::move(task)).detach();
  return outcome;
}

}  // namespace

Status CheckCuda(cudaError_t result, const char* function) {
  if (result == cudaSuccess) return {};
  // Or the host would find the error again at its next kernel launch.
  cudaGetLastError();
  if (result == cudaErrorNotReady) return {LOCKSTEP_PENDING};
  return {LOCKSTEP_FAILED, std::string(function) + " failed: " + cudaGetErrorString(result) +
                               ".\nCheck the GPU and its driver with `lockstep doctor`."};
}

Channel::Channel(const LockstepConfig& config) : device_(config.cuda_device), timeout_ms_(config.timeout_ms) {}

Channel::~Channel() {
  if (!teardown_.valid()) StartTeardown(ncclCommDestroy);
  teardown_.wait_until(DeadlineIn(timeout_ms_));
}

Status Channel::Connect(const LockstepConfig& config, Clock::time_point deadline) {
  PLUGIN_RETURN_IF_ERROR(UseDevice());
  const size_t scratch_bytes = 2 * static_cast<size_t>(config.size);
  RETURN_IF_CUDA_ERROR(cudaMalloc, &scratch_, scratch_bytes);
  SetDefaults(config);
  const Store store(*config.store, deadline);
  PLUGIN_RETURN_IF_ERROR(CheckGpusAreReachable(config, store));
  ncclUniqueId id;
  PLUGIN_RETURN_IF_ERROR(ShareId(config, store, id));
  return Await(deadline, [id, size = config.size, rank = config.rank, wanted = std::weak_ptr(handle_)] {
    ncclComm_t comm = nullptr;
    ncclConfig_t settings = NCCL_CONFIG_INITIALIZER;
    settings.blocking = 1;
    const ncclResult_t result = ncclCommInitRankConfig(&comm, size, id, rank, &settings);
    if (result != ncclSuccess) return result;
    const std::shared_ptr<Handle> handle = wanted.lock();
    if (handle == nullptr) return ncclCommAbort(comm);
    handle->comm = comm;
    return result;
  });
}

Status Channel::UseDevice() const { return CheckCuda(cudaSetDevice(device_), "cudaSetDevice"); }

Status Channel::Issue(const Call& call) {
  PLUGIN_RETURN_IF_ERROR(Failure());
  const ncclResult_t result = handle_->Use(call);
  return result == ncclSuccess ? Failure() : Break(Explain(result));
}

Status Channel::IssueBefore(Clock::time_point deadline, Call call) {
  return Await(deadline, [handle = handle_, call = std::move(call)] { return handle->Use(call); });
}

Status Channel::Await(Clock::time_point deadline, std::function<ncclResult_t()> call) {
  std::future<ncclResult_t> outcome = InBackground(device_, std::move(call));
  if (outcome.wait_until(deadline) != std::future_status::ready) {
    return Break({LOCKSTEP_TIMED_OUT,
                  "NCCL timed out waiting for the other ranks.\nName a network interface that all hosts can reach with "
                  "--interface, and set NCCL_DEBUG=INFO to see more."});
  }
  const ncclResult_t result = outcome.get();
  return result == ncclSuccess ? Failure() : Break(Explain(result));
}

Status Channel::Health() {
  return Issue([](ncclComm_t comm) {
    ncclResult_t state = ncclSuccess;
    const ncclResult_t result = ncclCommGetAsyncError(comm, &state);
    return result == ncclSuccess ? state : result;
  });
}

Status Channel::Failure() {
  const std::lock_guard lock(mutex_);
  return failure_;
}

Status Channel::Break(Status cause) {
  const std::lock_guard lock(mutex_);
  if (failure_.ok()) {
    failure_ = std::move(cause);
    StartTeardown(ncclCommAbort);
  }
  return failure_;
}

// Both ends can hang, say while a CUDA graph still holds the communicator.
void Channel::StartTeardown(ncclResult_t (*end)(ncclComm_t)) {
  teardown_ =
      InBackground(device_, [end, handle = handle_, comm = handle_->comm.exchange(nullptr), scratch = scratch_] {
        if (handle->in_use.try_lock_for(kWaitBeforeAbort)) handle->in_use.unlock();
        const ncclResult_t result = comm != nullptr ? end(comm) : ncclSuccess;
        cudaFree(scratch);
        return result;
      });
}

ncclResult_t Channel::Handle::Use(const Call& call) {
  const std::lock_guard lock(in_use);
  ncclComm_t live = comm;
  return live != nullptr ? call(live) : ncclInvalidUsage;
}

}  // namespace lockstep::plugin::nccl
