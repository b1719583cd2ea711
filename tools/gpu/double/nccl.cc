// NCCL, whose bytes the example plugin carries. It is as awkward as NCCL may be. A kernel whose peer is gone hangs
// until the abort, and then ends as if it had succeeded. Abort and destroy hang while a graph holds the communicator.
// A process keeps its first network interface. A non-blocking communicator does each call's work later, on a thread.
#include "tools/gpu/double/nccl.h"

#include <arpa/inet.h>
#include <cuda_runtime_api.h>
#include <ifaddrs.h>
#include <nccl.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdio>
#include <filesystem>
#include <format>
#include <fstream>
#include <future>
#include <memory>
#include <random>
#include <string>
#include <thread>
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
  bool blocking = true;
  std::thread job;  // The work of a non-blocking communicator's last call.
  std::atomic<ncclResult_t> job_state = ncclSuccess;
  std::atomic<int> callers = 0;  // The program's threads that are inside a blocking call.
  std::atomic<LockstepComm*> carrier = nullptr;
  std::atomic<ncclResult_t> state = ncclSuccess;
  std::atomic<bool> ended = false;
  std::shared_ptr<int> held_by_kernels = std::make_shared<int>();
  std::shared_future<void> last_kernel;
  std::atomic<int> queued_kernels = 0;
  long kernels_run = 0;
};

namespace lockstep::gpu_double {
namespace {

const LockstepPlugin& carrier = *lockstep_example_plugin();
constexpr LockstepCall kBlocking = {sizeof(LockstepCall)};

constexpr int kMostQueuedKernels = 256;

std::atomic<const char*> last_error = "";
std::atomic<int> set_ups = 0;

ncclResult_t Perform(ncclComm_t comm, const std::function<ncclResult_t()>& work) {
  if (comm->blocking) {
    ++comm->callers;
    const ncclResult_t result = work();
    return --comm->callers, result;
  }
  Require(comm->job_state != ncclInProgress, "a communicator was used while its last call was in progress.");
  if (comm->job.joinable()) comm->job.join();
  comm->job_state = ncclInProgress;
  comm->job = std::thread([=] {
    RunLate();
    cudaSetDevice(comm->device);
    comm->job_state = work();
  });
  return ncclInProgress;
}

// NCCL reads NCCL_SOCKET_IFNAME once, for the process's first communicator.
const std::string& OwnAddress() {
  static const std::string address = [] {
    std::array<char, INET_ADDRSTRLEN> text = {"127.0.0.1"};
    ifaddrs* list = nullptr;
    getifaddrs(&list);
    for (const ifaddrs* one = list; one != nullptr; one = one->ifa_next) {
      if (one->ifa_addr == nullptr || one->ifa_addr->sa_family != AF_INET) continue;
      if (Variable("NCCL_SOCKET_IFNAME") == std::string("=") + one->ifa_name)
        inet_ntop(AF_INET, &reinterpret_cast<sockaddr_in*>(one->ifa_addr)->sin_addr, text.data(), text.size());
    }
    freeifaddrs(list);
    return std::string(text.data());
  }();
  return address;
}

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
  if (injected) sleep(1);  // A network gives up slowly, and the host goes on meanwhile.
  LockstepError error;
  LockstepCode code = injected ? LOCKSTEP_FAILED : CompareWithPeers(comm, collective.signatures, &error);
  if (code == LOCKSTEP_OK) code = collective.carry(&error);
  if (code != LOCKSTEP_FAILED) return;
  last_error = injected ? "Got an injected error from the network" : "Connection closed by remote peer";
  comm->state = ncclRemoteError;
  comm->ended.wait(false);
}

ncclResult_t LaunchKernel(ncclComm_t comm, cudaStream_t stream, const Collective& collective) {
  // As with NCCL's queue of work, only an abort ends the wait for room.
  while (comm->queued_kernels >= kMostQueuedKernels && !comm->ended) usleep(1000);
  if (comm->ended) return ncclInternalError;
  Count(Call::kNccl, stream);
  // NCCL runs a communicator's kernels in order, whatever their streams. No clock knows, so relying on that fails.
  std::shared_future<void> earlier;
  std::shared_ptr<std::promise<void>> done;
  if (!IsCapturing(stream)) {
    ++comm->queued_kernels;
    done = std::make_shared<std::promise<void>>();
    earlier = std::exchange(comm->last_kernel, done->get_future().share());
  }
  const auto run = [=, held = comm->held_by_kernels] {
    if (earlier.valid()) earlier.wait();
    RunKernel(comm, collective);
    if (done) --comm->queued_kernels, done->set_value();
  };
  return Enqueue(stream, {collective.name, collective.accesses, run}) == cudaSuccess ? ncclSuccess
                                                                                     : ncclUnhandledCudaError;
}

ncclResult_t Issue(ncclComm_t comm, cudaStream_t stream, const Collective& collective) {
  Require(!comm->ended, "a collective was issued on a communicator that has ended.");
  Require(CurrentDevice() == comm->device, "a collective was issued while another GPU was current.");
  if (comm->state != ncclSuccess) return comm->state;
  return Perform(comm, [=] { return LaunchKernel(comm, stream, collective); });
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

// Like NCCL's accept, it waits for a rank that never comes until the abort.
bool AwaitRanks(ncclComm_t comm, const std::string& folder) {
  const auto sign_of = [&](int rank) { return std::format("{}/present-{}", folder, rank); };
  std::ofstream(sign_of(comm->rank)).close();
  ++set_ups;
  for (int rank = 0; rank < comm->size; ++rank) {
    while (!std::filesystem::exists(sign_of(rank)) && !comm->ended) usleep(1000);
  }
  --set_ups;
  return !comm->ended;
}

ncclResult_t Connect(ncclComm_t comm, const std::string& folder) {
  std::error_code ignored;
  std::filesystem::create_directory(folder, ignored);
  if (!AwaitRanks(comm, folder)) return ncclInternalError;
  conformance::FileStore store(folder + "/");
  const LockstepStore callbacks = store.Callbacks();
  // The carrier's own set-up can't be aborted, so a rank that dies in it costs this time.
  constexpr int64_t kTimeoutMs = 10000;
  const LockstepConfig config = {sizeof config, comm->rank, comm->size,           -1,
                                 &callbacks,    "",         OwnAddress().c_str(), kTimeoutMs};
  LockstepError error;
  LockstepComm* created = nullptr;
  if (carrier.create(&config, &created, &error) != LOCKSTEP_OK)
    return last_error = "socketPollConnect: connect failed", ncclSystemError;
  comm->carrier = created;
  if (comm->ended) carrier.abort(created);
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

int NcclSetUpsUnderWay() { return set_ups; }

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

ncclResult_t ncclCommInitRankConfig(ncclComm_t* result, int size, ncclUniqueId id, int rank, ncclConfig_t* config) {
  *result = new ncclComm{
      .rank = rank, .size = size, .device = CurrentDevice(), .blocking = config == nullptr || config->blocking != 0};
  return Perform(*result,
                 [comm = *result, id] { return Connect(comm, Variable("TMPDIR", "/tmp") + "/" + id.internal); });
}

ncclResult_t ncclCommInitRank(ncclComm_t* result, int size, ncclUniqueId id, int rank) {
  return ncclCommInitRankConfig(result, size, id, rank, nullptr);
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t* state) {
  Require(!comm->ended, "a communicator was polled after its end.");
  *state = comm->job_state;
  if (*state == ncclSuccess) *state = comm->state;
  return ncclSuccess;
}

ncclResult_t ncclCommFinalize(ncclComm_t comm) { return AwaitKernels(comm), ncclSuccess; }

ncclResult_t ncclCommAbort(ncclComm_t comm) {
  Require(comm->callers == 0, "a communicator was aborted while another thread was inside NCCL with it.");
  Require(!comm->ended.exchange(true), "a communicator was ended twice.");
  comm->ended.notify_all();
  if (comm->carrier != nullptr) carrier.abort(comm->carrier);
  if (comm->job.joinable()) comm->job.join();
  sleep(Injected("slow-abort"));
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
