// A test double of NCCL's non-blocking communicators, whose bytes the example plugin carries. It is as awkward as NCCL
// may be. A call reaches its stream only after the caller has polled. A kernel whose peer is gone hangs until the
// abort, and then ends as if it had succeeded. Abort and destroy hang while a graph holds the communicator.
#include <cuda_runtime_api.h>
#include <nccl.h>
#include <unistd.h>

#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <functional>
#include <memory>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "comm/abi/lockstep_comm.h"
#include "comm_plugins/conformance/file_store.h"
#include "comm_plugins/nccl/double/stream.h"

extern "C" const LockstepPlugin* lockstep_example_plugin();

using lockstep::cuda_double::Require;
using lockstep::cuda_double::Resolve;

// Never freed, so that its use after the end can be caught.
struct ncclComm {  // NOLINT(readability-identifier-naming)
  int size = 0;
  int device = 0;
  std::atomic<LockstepComm*> carrier = nullptr;
  std::atomic<ncclResult_t> state = ncclInProgress;
  std::atomic<bool> ended = false;
  std::atomic<int> kernels = 0;  // Launched outside a graph, and not yet finished.
  std::shared_ptr<int> held_by_graphs = std::make_shared<int>();
  cudaEvent_t last_kernel = nullptr;
  std::function<void()> unlaunched;
  int polls = 0;
  bool finalizing = false;
};

namespace {

using Kernel = std::function<LockstepCode(LockstepComm*, LockstepError*)>;

const LockstepPlugin& carrier = *lockstep_example_plugin();
constexpr LockstepCall kBlocking = {sizeof(LockstepCall)};

std::atomic<const char*> last_error = "";

struct Group {
  bool open = false;
  ncclComm_t comm = nullptr;
  cudaStream_t stream = nullptr;
  std::vector<LockstepRegion> to, from;  // Offsets are addresses.
};
thread_local Group group;

void Launch(ncclComm_t comm, cudaStream_t stream, const Kernel& kernel) {
  const bool captured = lockstep::cuda_double::IsCapturing(stream);
  // NCCL runs a communicator's kernels in order, whatever their streams.
  if (!captured) cudaStreamWaitEvent(stream, comm->last_kernel, 0);
  comm->kernels += !captured;
  const auto run = [=] {
    LockstepError error;
    if (kernel(comm->carrier, &error) == LOCKSTEP_FAILED) {
      last_error = "Connection closed by remote peer";
      comm->state = ncclRemoteError;
      comm->ended.wait(false);
    }
    comm->kernels -= !captured;
  };
  lockstep::cuda_double::Launch(stream, run, comm->held_by_graphs);
  if (!captured) cudaEventRecord(comm->last_kernel, stream);
}

ncclResult_t Issue(ncclComm_t comm, cudaStream_t stream, const Kernel& kernel) {
  int device = 0;
  cudaGetDevice(&device);
  Require(!comm->ended && !comm->finalizing, "a collective was issued on a communicator that has ended");
  Require(!group.open, "the double groups only sends and receives");
  Require(comm->state != ncclInProgress && !comm->unlaunched, "a call was made while the last was in progress");
  Require(device == comm->device && lockstep::cuda_double::DeviceOf(stream) == device, "the wrong GPU is in use");
  if (comm->state != ncclSuccess) return comm->state;
  comm->unlaunched = [=] { Launch(comm, stream, kernel); };
  comm->polls = 0;
  return ncclInProgress;
}

ncclResult_t AddToGroup(std::vector<LockstepRegion>& side, const void* data, size_t count, ncclDataType_t type,
                        int peer, ncclComm_t comm, cudaStream_t stream) {
  Require(group.open, "a send or receive outside a group may deadlock");
  Require(type == ncclUint8, "the double sends only bytes");
  group.comm = comm;
  group.stream = stream;
  group.to.resize(comm->size);
  group.from.resize(comm->size);
  side.at(peer) = {reinterpret_cast<uintptr_t>(Resolve(data)), count};
  return ncclSuccess;
}

ncclResult_t Connect(ncclComm_t comm, const std::string& id, int rank, const std::string& host) {
  lockstep::conformance::FileStore store(id);
  const LockstepStore callbacks = store.Callbacks();
  const LockstepConfig config = {sizeof config, rank, comm->size, -1, &callbacks, "lo", "127.0.0.1", LOCKSTEP_FOREVER};
  LockstepComm* connected = nullptr;
  LockstepError error;
  if (carrier.create(&config, &connected, &error) != LOCKSTEP_OK) return ncclSystemError;
  comm->carrier = connected;
  const size_t own = std::hash<std::string>()(host) + comm->device;
  std::vector<size_t> gpus(comm->size);
  if (carrier.all_gather(connected, &own, gpus.data(), sizeof own, &kBlocking, &error) != LOCKSTEP_OK)
    return ncclRemoteError;
  if (std::erase(gpus, own) == 1) return ncclSuccess;
  last_error = "Duplicate GPU detected";
  return ncclInvalidUsage;
}

ncclResult_t End(ncclComm_t comm) {
  Require(!comm->ended.exchange(true), "a communicator was ended twice");
  comm->ended.notify_all();
  if (comm->carrier != nullptr) carrier.abort(comm->carrier);
  while (comm->kernels > 0 || comm->held_by_graphs.use_count() > 1) usleep(1000);
  return ncclSuccess;
}

std::string Variable(const char* name, const char* otherwise) {
  const char* const value = std::getenv(name);
  return value != nullptr ? value : otherwise;
}

}  // namespace

ncclResult_t ncclGetVersion(int* version) {
  *version = 0;  // No real NCCL's.
  return ncclSuccess;
}

const char* ncclGetErrorString(ncclResult_t result) {
  return result == ncclRemoteError ? "remote error" : "other error";
}

const char* ncclGetLastError(ncclComm_t) { return last_error; }

// The id is where the ranks meet.
ncclResult_t ncclGetUniqueId(ncclUniqueId* id) {
  static std::atomic<int> count = 0;
  *id = {};
  std::snprintf(id->internal, sizeof id->internal, "nccl-double-%d-%d-", getpid(), count++);
  return ncclSuccess;
}

ncclResult_t ncclCommInitRankConfig(ncclComm_t* result, int size, ncclUniqueId id, int rank, ncclConfig_t* config) {
  Require(config->magic == 0xcafebeef && config->blocking == 0,
          "only a non-blocking communicator can be aborted safely");
  ncclComm_t comm = *result = new ncclComm{.size = size};
  cudaGetDevice(&comm->device);
  cudaEventCreateWithFlags(&comm->last_kernel, 0);
  std::thread([=, place = Variable("TMPDIR", "/tmp") + "/" + id.internal, host = Variable("NCCL_HOSTID", "")] {
    comm->state = Connect(comm, place, rank, host);
  }).detach();
  return ncclInProgress;
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t* state) {
  Require(!comm->ended, "a communicator was polled after its end");
  if (comm->unlaunched && ++comm->polls == 3) std::exchange(comm->unlaunched, nullptr)();
  const bool busy = comm->unlaunched || (comm->finalizing && comm->kernels > 0);
  *state = comm->state;
  if (busy && *state == ncclSuccess) *state = ncclInProgress;
  return ncclSuccess;
}

ncclResult_t ncclCommFinalize(ncclComm_t comm) {
  comm->finalizing = true;
  return ncclInProgress;
}

ncclResult_t ncclCommDestroy(ncclComm_t comm) {
  Require(comm->finalizing && comm->kernels == 0, "ncclCommDestroy may block unless finalizing has finished");
  return End(comm);
}

ncclResult_t ncclCommAbort(ncclComm_t comm) { return End(comm); }

ncclResult_t ncclAllReduce(const void* send, void* receive, size_t count, ncclDataType_t type, ncclRedOp_t op,
                           ncclComm_t comm, cudaStream_t stream) {
  // By NCCL's numbering. The types that the ABI lacks are -1.
  constexpr LockstepDataType kTypes[] = {-1, LOCKSTEP_U8,  LOCKSTEP_I32, -1,           LOCKSTEP_I64,
                                         -1, LOCKSTEP_F16, LOCKSTEP_F32, LOCKSTEP_F64, LOCKSTEP_BF16};
  constexpr LockstepReduceOp kOps[] = {LOCKSTEP_SUM, LOCKSTEP_PROD, LOCKSTEP_MAX, LOCKSTEP_MIN};
  return Issue(comm, stream, [=, as = kTypes[type], by = kOps[op]](LockstepComm* via, LockstepError* error) {
    return carrier.all_reduce(via, Resolve(send), Resolve(receive), count, as, by, &kBlocking, error);
  });
}

ncclResult_t ncclBroadcast(const void* send, void* receive, size_t count, ncclDataType_t type, int root,
                           ncclComm_t comm, cudaStream_t stream) {
  Require(send == receive && type == ncclUint8, "the double broadcasts only bytes, in place");
  return Issue(comm, stream, [=](LockstepComm* via, LockstepError* error) {
    return carrier.broadcast(via, Resolve(receive), count, root, &kBlocking, error);
  });
}

ncclResult_t ncclAllGather(const void* send, void* receive, size_t count, ncclDataType_t type, ncclComm_t comm,
                           cudaStream_t stream) {
  Require(type == ncclUint8, "the double gathers only bytes");
  return Issue(comm, stream, [=](LockstepComm* via, LockstepError* error) {
    return carrier.all_gather(via, Resolve(send), Resolve(receive), count, &kBlocking, error);
  });
}

ncclResult_t ncclGroupStart() {
  Require(!std::exchange(group.open, true), "the last group was left open");
  return ncclSuccess;
}

ncclResult_t ncclSend(const void* data, size_t count, ncclDataType_t type, int peer, ncclComm_t comm,
                      cudaStream_t stream) {
  return AddToGroup(group.to, data, count, type, peer, comm, stream);
}

ncclResult_t ncclRecv(void* data, size_t count, ncclDataType_t type, int peer, ncclComm_t comm, cudaStream_t stream) {
  return AddToGroup(group.from, data, count, type, peer, comm, stream);
}

ncclResult_t ncclGroupEnd() {
  Group closed = std::exchange(group, {});
  if (closed.comm == nullptr) return ncclSuccess;
  // Any address can be the base, as offsets wrap.
  static char base;
  for (auto* side : {&closed.to, &closed.from}) {
    for (LockstepRegion& region : *side) region.offset -= reinterpret_cast<uintptr_t>(&base);
  }
  return Issue(closed.comm, closed.stream, [closed](LockstepComm* via, LockstepError* error) {
    return carrier.all_to_all(via, &base, closed.to.data(), &base, closed.from.data(), &kBlocking, error);
  });
}
