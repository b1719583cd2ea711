// NCCL, whose bytes the example plugin carries. It is as awkward as NCCL may be. A kernel whose peer is gone hangs
// until the abort, and then ends as if it had succeeded. Abort and destroy hang while a graph holds the communicator.
#include <cuda_runtime_api.h>
#include <nccl.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdio>
#include <filesystem>
#include <format>
#include <future>
#include <memory>
#include <random>
#include <string>
#include <utility>
#include <vector>

#include "comm/abi/lockstep_comm.h"
#include "comm_plugins/conformance/file_store.h"
#include "tools/gpu/double/counts.h"
#include "tools/gpu/double/device.h"
#include "tools/gpu/double/machine.h"
#include "tools/gpu/double/memory.h"
#include "tools/gpu/double/stream.h"

extern "C" const LockstepPlugin* lockstep_example_plugin();

// Never freed, so that its use after the end can be caught.
struct ncclComm {  // NOLINT(readability-identifier-naming)
  int rank = 0, size = 0, device = 0;
  LockstepComm* carrier = nullptr;
  std::atomic<ncclResult_t> state = ncclSuccess;
  std::atomic<bool> ended = false;
  std::shared_ptr<int> held_by_kernels = std::make_shared<int>();
  std::shared_future<void> last_kernel;
  long kernels_run = 0;
};

namespace lockstep::gpu_double {
namespace {

const LockstepPlugin& carrier = *lockstep_example_plugin();
constexpr LockstepCall kBlocking = {sizeof(LockstepCall)};

std::atomic<const char*> last_error = "";

// What a rank believes that it and one peer are doing. Empty if it leaves that peer out.
using Signature = std::array<char, 80>;

template <typename... Values>
Signature Sign(std::format_string<Values...> format, Values&&... values) {
  Signature signature = {};
  std::format_to_n(signature.data(), signature.size() - 1, format, std::forward<Values>(values)...);
  return signature;
}

struct Collective {
  std::string_view name;
  std::vector<Signature> signatures;  // By peer.
  std::vector<Access> accesses;
  std::function<LockstepCode(LockstepError*)> carry;
};

// Real NCCL would hang, or mix the two collectives' bytes.
LockstepCode CompareWithPeers(ncclComm_t comm, const std::vector<Signature>& own, LockstepError* error) {
  std::vector<LockstepRegion> regions;
  for (const Signature& one : own) regions.push_back({regions.size() * sizeof one, one[0] == 0 ? 0 : sizeof one});
  std::vector<Signature> theirs = own;
  const LockstepCode code =
      carrier.all_to_all(comm->carrier, own.data(), regions.data(), theirs.data(), regions.data(), &kBlocking, error);
  const auto [mine, other] = std::ranges::mismatch(own, theirs);
  if (code != LOCKSTEP_OK || mine == own.end()) return code;
  Fail(std::format("ranks issue collectives in different orders: rank {} is at {}, and rank {} at {}.", comm->rank,
                   mine->data(), mine - own.begin(), other->data()));
}

void RunKernel(ncclComm_t comm, const Collective& collective) {
  RunLate();
  const long number = ++comm->kernels_run;
  const bool victim = comm->rank + 1 == comm->size;
  if (victim && number == Injected("nccl-hang")) return comm->ended.wait(false);
  const bool injected = victim && number == Injected("nccl-error");
  LockstepError error;
  LockstepCode code = injected ? LOCKSTEP_FAILED : CompareWithPeers(comm, collective.signatures, &error);
  if (code == LOCKSTEP_OK) code = collective.carry(&error);
  if (code != LOCKSTEP_FAILED) return;
  last_error = injected ? "Got an injected error from the network" : "Connection closed by remote peer";
  comm->state = ncclRemoteError;
  comm->ended.wait(false);
}

ncclResult_t Issue(ncclComm_t comm, cudaStream_t stream, const Collective& collective) {
  Require(!comm->ended, "a collective was issued on a communicator that has ended.");
  Require(CurrentDevice() == comm->device, "a collective was issued while another GPU was current.");
  if (comm->state != ncclSuccess) return comm->state;
  Count(Call::kNccl, stream);
  // NCCL runs a communicator's kernels in order, whatever their streams. No clock knows, so relying on that fails.
  std::shared_future<void> earlier;
  std::shared_ptr<std::promise<void>> done;
  if (!IsCapturing(stream)) {
    done = std::make_shared<std::promise<void>>();
    earlier = std::exchange(comm->last_kernel, done->get_future().share());
  }
  const auto run = [=, held = comm->held_by_kernels] {
    if (earlier.valid()) earlier.wait();
    RunKernel(comm, collective);
    if (done) done->set_value();
  };
  return Enqueue(stream, {collective.name, collective.accesses, run}) == cudaSuccess ? ncclSuccess
                                                                                     : ncclUnhandledCudaError;
}

thread_local struct Group {
  bool open = false;
  ncclComm_t comm = nullptr;
  cudaStream_t stream = nullptr;
  std::vector<LockstepRegion> to, from;  // By peer. Offsets count from `base`, and wrap.
  std::vector<Access> accesses;
} group;
char base;

ncclResult_t AddToGroup(const Access& access, ncclDataType_t type, int peer, ncclComm_t comm, cudaStream_t stream) {
  Require(group.open, "a send or receive outside a group may deadlock.");
  Require(type == ncclUint8, "the double sends only bytes.");
  group.comm = comm;
  group.stream = stream;
  group.to.resize(comm->size);
  group.from.resize(comm->size);
  const uintptr_t offset = reinterpret_cast<uintptr_t>(Behind(access.pointer)) - reinterpret_cast<uintptr_t>(&base);
  (access.writes ? group.from : group.to).at(peer) = {offset, access.bytes};
  group.accesses.push_back(access);
  return ncclSuccess;
}

ncclResult_t Connect(ncclComm_t comm, const std::string& folder) {
  std::error_code ignored;
  std::filesystem::create_directory(folder, ignored);
  conformance::FileStore store(folder + "/");
  const LockstepStore callbacks = store.Callbacks();
  const LockstepConfig config = {sizeof config, comm->rank, comm->size,  -1,
                                 &callbacks,    "lo",       "127.0.0.1", LOCKSTEP_FOREVER};
  LockstepError error;
  if (carrier.create(&config, &comm->carrier, &error) != LOCKSTEP_OK) return ncclSystemError;
  using Place = std::pair<size_t, long>;  // A host, and a GPU of it.
  const Place own = {std::hash<std::string>()(Variable("NCCL_HOSTID")), VisibleGpus()[comm->device]};
  std::vector<Place> places(comm->size);
  if (carrier.all_gather(comm->carrier, &own, places.data(), sizeof own, &kBlocking, &error) != LOCKSTEP_OK)
    return ncclRemoteError;
  if (comm->rank == 0) std::filesystem::remove_all(folder, ignored);
  if (std::ranges::count(places, own) > 1) return last_error = "Duplicate GPU detected", ncclInvalidUsage;
  const bool by_network = Variable("NCCL_P2P_DISABLE") == "1" && Variable("NCCL_SHM_DISABLE") == "1";
  if (IsIsolated() && !by_network && std::ranges::count(places, own.first, &Place::first) > 1)
    return last_error = "Cuda failure 101 'invalid device ordinal'", ncclUnhandledCudaError;
  return ncclSuccess;
}

void AwaitKernels(ncclComm_t comm) {
  while (comm->held_by_kernels.use_count() > 1) usleep(1000);
}

}  // namespace

extern "C" {

ncclResult_t ncclGetVersion(int* version) { return *version = 0, ncclSuccess; }  // No real NCCL's.

const char* ncclGetErrorString(ncclResult_t result) {
  return result == ncclRemoteError ? "remote error" : "other error";
}

const char* ncclGetLastError(ncclComm_t /*comm*/) { return last_error; }

// The id names the folder where the ranks meet.
ncclResult_t ncclGetUniqueId(ncclUniqueId* id) {
  *id = {};
  std::snprintf(id->internal, sizeof id->internal, "nccl-double-%x-%d", std::random_device()(), getpid());
  return ncclSuccess;
}

ncclResult_t ncclCommInitRank(ncclComm_t* result, int size, ncclUniqueId id, int rank) {
  *result = new ncclComm{.rank = rank, .size = size, .device = CurrentDevice()};
  return Connect(*result, Variable("TMPDIR", "/tmp") + "/" + id.internal);
}

ncclResult_t ncclCommInitRankConfig(ncclComm_t* result, int size, ncclUniqueId id, int rank, ncclConfig_t* config) {
  Require(config->blocking != 0, "a non-blocking communicator makes NCCL start a thread for each call.");
  return ncclCommInitRank(result, size, id, rank);
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t* state) {
  Require(!comm->ended, "a communicator was polled after its end.");
  return *state = comm->state, ncclSuccess;
}

ncclResult_t ncclCommFinalize(ncclComm_t comm) { return AwaitKernels(comm), ncclSuccess; }

ncclResult_t ncclCommAbort(ncclComm_t comm) {
  Require(!comm->ended.exchange(true), "a communicator was ended twice.");
  comm->ended.notify_all();
  if (comm->carrier != nullptr) carrier.abort(comm->carrier);
  return ncclCommFinalize(comm);
}

ncclResult_t ncclCommDestroy(ncclComm_t comm) { return AwaitKernels(comm), ncclCommAbort(comm); }

ncclResult_t ncclAllReduce(const void* send, void* receive, size_t count, ncclDataType_t type, ncclRedOp_t op,
                           ncclComm_t comm, cudaStream_t stream) {
  // By NCCL's numbering. The types that the ABI lacks are -1.
  constexpr LockstepDataType kTypes[] = {-1, LOCKSTEP_U8,  LOCKSTEP_I32, -1,           LOCKSTEP_I64,
                                         -1, LOCKSTEP_F16, LOCKSTEP_F32, LOCKSTEP_F64, LOCKSTEP_BF16};
  constexpr size_t kWidths[] = {1, 1, 4, 4, 8, 8, 2, 4, 8, 2};
  constexpr LockstepReduceOp kOps[] = {LOCKSTEP_SUM, LOCKSTEP_PROD, LOCKSTEP_MAX, LOCKSTEP_MIN};
  const size_t bytes = count * kWidths[type];
  const auto carry = [=, from = Behind(send), to = Behind(receive), as = kTypes[type], by = kOps[op]](auto* error) {
    return carrier.all_reduce(comm->carrier, from, to, count, as, by, &kBlocking, error);
  };
  const Signature signature = Sign("an all-reduce of {} bytes (type {}, operation {})", bytes, +type, +op);
  return Issue(comm, stream,
               {"ncclAllReduce", std::vector(comm->size, signature), {{send, bytes}, {receive, bytes, true}}, carry});
}

ncclResult_t ncclBroadcast(const void* send, void* receive, size_t count, ncclDataType_t type, int root,
                           ncclComm_t comm, cudaStream_t stream) {
  Require(send == receive && type == ncclUint8, "the double broadcasts only bytes, in place.");
  const auto carry = [=, buffer = Behind(receive)](auto* error) {
    return carrier.broadcast(comm->carrier, buffer, count, root, &kBlocking, error);
  };
  const Signature signature = Sign("a broadcast of {} bytes from rank {}", count, root);
  return Issue(comm, stream,
               {"ncclBroadcast", std::vector(comm->size, signature), {{receive, count, comm->rank != root}}, carry});
}

ncclResult_t ncclAllGather(const void* send, void* receive, size_t count, ncclDataType_t type, ncclComm_t comm,
                           cudaStream_t stream) {
  Require(type == ncclUint8, "the double gathers only bytes.");
  const auto carry = [=, from = Behind(send), to = Behind(receive)](auto* error) {
    return carrier.all_gather(comm->carrier, from, to, count, &kBlocking, error);
  };
  return Issue(comm, stream,
               {"ncclAllGather",
                std::vector(comm->size, Sign("an all-gather of {} bytes", count)),
                {{send, count}, {receive, count * comm->size, true}},
                carry});
}

ncclResult_t ncclGroupStart() {
  Require(!std::exchange(group.open, true), "the last group was left open.");
  return ncclSuccess;
}

ncclResult_t ncclSend(const void* data, size_t count, ncclDataType_t type, int peer, ncclComm_t comm,
                      cudaStream_t stream) {
  return AddToGroup({data, count}, type, peer, comm, stream);
}

ncclResult_t ncclRecv(void* data, size_t count, ncclDataType_t type, int peer, ncclComm_t comm, cudaStream_t stream) {
  return AddToGroup({data, count, true}, type, peer, comm, stream);
}

ncclResult_t ncclGroupEnd() {
  const Group closed = std::exchange(group, {});
  ncclComm_t comm = closed.comm;
  if (comm == nullptr) return ncclSuccess;
  std::vector<Signature> signatures(comm->size);
  for (int peer = 0; peer < comm->size; ++peer) {
    uint64_t up = closed.to[peer].size, down = closed.from[peer].size;
    if (peer < comm->rank) std::swap(up, down);
    if (up + down > 0) signatures[peer] = Sign("an exchange of {} bytes for {}", up, down);
  }
  const auto carry = [=](auto* error) {
    return carrier.all_to_all(comm->carrier, &base, closed.to.data(), &base, closed.from.data(), &kBlocking, error);
  };
  return Issue(comm, closed.stream, {"a group of sends and receives", signatures, closed.accesses, carry});
}

}  // extern "C"
}  // namespace lockstep::gpu_double
