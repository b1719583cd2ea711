#include "comm_plugins/nccl/channel.h"

#include <cstdlib>
#include <cstring>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "comm_plugins/kit/store.h"

namespace lockstep::plugin::nccl {
namespace {

Status Explain(ncclResult_t result) {
  const std::string detail = ncclGetLastError(nullptr);
  const bool shared_gpu =
      detail.find("Duplicate GPU") != std::string::npos || detail.find("same GPU") != std::string::npos;
  return {LOCKSTEP_FAILED,
          std::string("NCCL failed: ") + ncclGetErrorString(result) + (detail.empty() ? "" : ": " + detail) +
              (shared_gpu ? "\nNCCL needs a GPU for each process. Start fewer with --processes, or use --comm=gloo."
                          : "\nSet NCCL_DEBUG=INFO to see more, or try --comm=gloo.")};
}

// NCCL takes these from the environment, once a process. The user's own stay as they are.
void SetDefaults(const LockstepConfig& config) {
  // Without the "=", the name would match as a prefix.
  if (*config.interface_name != '\0')
    setenv("NCCL_SOCKET_IFNAME", (std::string("=") + config.interface_name).c_str(), 0);
  // Otherwise the first collective of each kind and size waits for its peers before it even starts.
  setenv("NCCL_RUNTIME_CONNECT", "0", 0);
}

Status ShareId(const LockstepConfig& config, Clock::time_point deadline, ncclUniqueId& id) {
  const Store store(*config.store, deadline);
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
  const Clock::time_point deadline = DeadlineIn(timeout_ms_);
  const bool flushed = comm_ != nullptr && UseDevice().ok() && Issue(ncclCommFinalize, deadline).ok();
  if (!teardown_.valid()) StartTeardown(flushed ? ncclCommDestroy : ncclCommAbort);
  teardown_.wait_until(deadline);
}

Status Channel::Connect(const LockstepConfig& config, Clock::time_point deadline) {
  PLUGIN_RETURN_IF_ERROR(UseDevice());
  const size_t scratch_bytes = 2 * static_cast<size_t>(config.size);
  RETURN_IF_CUDA_ERROR(cudaMalloc, &scratch_, scratch_bytes);
  SetDefaults(config);
  ncclUniqueId id;
  PLUGIN_RETURN_IF_ERROR(ShareId(config, deadline, id));
  ncclConfig_t settings = NCCL_CONFIG_INITIALIZER;
  settings.blocking = 0;
  return Issue([&](ncclComm_t) { return ncclCommInitRankConfig(&comm_, config.size, id, config.rank, &settings); },
               deadline);
}

Status Channel::UseDevice() const { return CheckCuda(cudaSetDevice(device_), "cudaSetDevice"); }

Status Channel::Issue(const std::function<ncclResult_t(ncclComm_t)>& call, Clock::time_point deadline) {
  {
    const std::lock_guard lock(mutex_);
    PLUGIN_RETURN_IF_ERROR(failure_);
    if (Status status = Judge(call(comm_)); status.code > LOCKSTEP_PENDING) return status;
  }
  return Settle(deadline);
}

Status Channel::Settle(Clock::time_point deadline) {
  Status status;
  if (Poll(deadline, [&] { return (status = Health()).code != LOCKSTEP_PENDING; })) return status;
  return Break({LOCKSTEP_TIMED_OUT,
                "NCCL timed out waiting for the other ranks.\nName a network interface that all hosts can reach with "
                "--interface, and set NCCL_DEBUG=INFO to see more."});
}

Status Channel::Health() {
  const std::lock_guard lock(mutex_);
  PLUGIN_RETURN_IF_ERROR(failure_);
  ncclResult_t state = ncclSuccess;
  const ncclResult_t result = ncclCommGetAsyncError(comm_, &state);
  return Judge(result == ncclSuccess ? state : result);
}

Status Channel::Break(Status cause) {
  const std::lock_guard lock(mutex_);
  return BreakLocked(std::move(cause));
}

Status Channel::Judge(ncclResult_t result) {
  if (result == ncclSuccess) return {};
  return result == ncclInProgress ? Status{LOCKSTEP_PENDING} : BreakLocked(Explain(result));
}

Status Channel::BreakLocked(Status cause) {
  if (failure_.ok()) {
    failure_ = std::move(cause);
    StartTeardown(ncclCommAbort);
  }
  return failure_;
}

// Both ends can hang, say while a CUDA graph still holds the communicator, so they get a thread that can be left
// behind.
void Channel::StartTeardown(ncclResult_t (*end)(ncclComm_t)) {
  std::packaged_task<void()> task([end, device = device_, comm = std::exchange(comm_, nullptr), scratch = scratch_] {
    cudaSetDevice(device);
    if (comm != nullptr) end(comm);
    if (scratch != nullptr) cudaFree(scratch);
  });
  teardown_ = task.get_future();
  std::thread(std::move(task)).detach();
}

}  // namespace lockstep::plugin::nccl
