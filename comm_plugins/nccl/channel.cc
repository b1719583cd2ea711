#include "comm_plugins/nccl/channel.h"

#include <cstring>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "comm_plugins/nccl/environment.h"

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

Status ShareId(const LockstepConfig& config, const Store& store, ncclUniqueId& id) {
  if (config.rank == 0) {
    if (const ncclResult_t result = ncclGetUniqueId(&id); result != ncclSuccess) return Explain(result);
    return store.Set(kIdKey, id.internal);
  }
  std::vector<char> bytes;
  PLUGIN_RETURN_IF_ERROR(store.Get(kIdKey, bytes));
  if (bytes.size() != sizeof id) return {LOCKSTEP_FAILED, "rank 0 sent no NCCL id.\nRun the same build on all hosts."};
  std::memcpy(&id, bytes.data(), sizeof id);
  return {};
}

ncclResult_t StateOf(ncclComm_t comm) {
  ncclResult_t state = ncclSuccess;
  const ncclResult_t result = ncclCommGetAsyncError(comm, &state);
  return result == ncclSuccess ? state : result;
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

Status Channel::Connect(const LockstepConfig& config, const Store& store, const Patience& patience) {
  PLUGIN_RETURN_IF_ERROR(UseDevice());
  const size_t scratch_bytes = 2 * static_cast<size_t>(config.size);
  RETURN_IF_CUDA_ERROR(cudaMalloc, &scratch_, scratch_bytes);
  SetDefaults(config);
  PLUGIN_RETURN_IF_ERROR(CheckGpusAreReachable(config, store));
  ncclUniqueId id;
  PLUGIN_RETURN_IF_ERROR(ShareId(config, store, id));
  ncclConfig_t settings = NCCL_CONFIG_INITIALIZER;
  settings.blocking = 0;
  return Issue([&](ncclComm_t& comm) { return ncclCommInitRankConfig(&comm, config.size, id, config.rank, &settings); },
               patience);
}

Status Channel::UseDevice() const { return CheckCuda(cudaSetDevice(device_), "cudaSetDevice"); }

Status Channel::Issue(const Call& call, const Patience& patience) {
  Status status = Enter(call);
  if (status.code != LOCKSTEP_PENDING) return status;
  Poll(Clock::time_point::max(), [&] {
    if (Status spent = patience ? patience() : Status(); !spent.ok()) static_cast<void>(Break(std::move(spent)));
    status = Health();
    return status.code != LOCKSTEP_PENDING;
  });
  return status;
}

Status Channel::Health() { return Enter(StateOf); }

Status Channel::Enter(const Call& call) {
  std::unique_lock lock(mutex_);
  if (!failure_.ok()) return failure_;
  const ncclResult_t result = call(comm_);
  lock.unlock();
  if (result == ncclInProgress) return {LOCKSTEP_PENDING};
  return result == ncclSuccess ? Status() : Break(Explain(result));
}

Status Channel::Break(Status cause) {
  const std::lock_guard lock(mutex_);
  if (failure_.ok()) {
    failure_ = std::move(cause);
    StartTeardown(ncclCommAbort);
  }
  return failure_;
}

// Both ends block, and can hang, say while a CUDA graph still holds the communicator. So they run on a thread that can
// be left behind.
void Channel::StartTeardown(ncclResult_t (*end)(ncclComm_t)) {
  std::packaged_task<void()> task([end, device = device_, comm = std::exchange(comm_, nullptr), scratch = scratch_] {
    const BesideCaptures beside_captures;
    if (cudaSetDevice(device) != cudaSuccess) return;
    if (comm != nullptr) end(comm);
    cudaFree(scratch);
  });
  teardown_ = task.get_future();
  std::thread(std::move(task)).detach();
}

}  // namespace lockstep::plugin::nccl
