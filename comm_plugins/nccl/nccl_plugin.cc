// The NCCL plugin. A collective goes straight onto the caller's stream, and its work is an event recorded behind it.
// Starting one, stream_wait and release neither query nor synchronize anything, so a CUDA graph can capture them.
#include <cuda_runtime_api.h>
#include <nccl.h>

#include <cstddef>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "comm/abi/lockstep_comm.h"
#include "comm_plugins/kit/plugin.h"
#include "comm_plugins/kit/status.h"
#include "comm_plugins/kit/store.h"
#include "comm_plugins/kit/waiting.h"
#include "comm_plugins/nccl/channel.h"

namespace lockstep::plugin {
namespace {

using Kind = Collective::Kind;

// By LockstepDataType and LockstepReduceOp.
constexpr ncclDataType_t kTypes[] = {ncclUint8,    ncclInt32,   ncclInt64,  ncclFloat16,
                                     ncclBfloat16, ncclFloat32, ncclFloat64};
constexpr ncclRedOp_t kOps[] = {ncclSum, ncclProd, ncclMin, ncclMax};

// CUDA keeps an event that is still pending, or waited for, until it has served.
using Event = std::shared_ptr<CUevent_st>;

struct Work final : LockstepWork {
  Event event;
  bool finished = false;
};

// A group, as NCCL's own all-to-all has equal counts only.
ncclResult_t SendAndReceive(const Collective& collective, ncclComm_t comm, cudaStream_t stream) {
  ncclResult_t result = ncclGroupStart();
  if (result != ncclSuccess) return result;
  const auto healthy = [&] { return result == ncclSuccess || result == ncclInProgress; };
  for (int peer = 0; peer < std::ssize(collective.to) && healthy(); ++peer) {
    const LockstepRegion to = collective.to[peer];
    const LockstepRegion from = collective.from[peer];
    if (to.size > 0) result = ncclSend(collective.send + to.offset, to.size, ncclUint8, peer, comm, stream);
    if (from.size > 0 && healthy())
      result = ncclRecv(collective.receive + from.offset, from.size, ncclUint8, peer, comm, stream);
  }
  // Also after an error, or this thread's next NCCL call would join the group.
  const ncclResult_t ended = ncclGroupEnd();
  return healthy() ? ended : result;
}

class NcclComm final : public LockstepComm {
 public:
  explicit NcclComm(const LockstepConfig& config)
      : LockstepComm(config), timeout_ms_(config.timeout_ms), channel_(config) {}

  // NCCL would wait for ever for a kernel whose peer never comes.
  ~NcclComm() override {
    Work last;
    last.event = last_event_;
    if (last.event != nullptr && Wait(last, DeadlineIn(timeout_ms_)).code == LOCKSTEP_PENDING) Abort();
  }

  Status Connect(const LockstepConfig& config) {
    const Clock::time_point deadline = DeadlineIn(config.timeout_ms);
    const Store store(*config.store, deadline);
    // The host can't abort a communicator that it doesn't have yet, but its store fails once it has lost a rank.
    const auto patience = [&]() -> Status {
      if (Clock::now() >= deadline) {
        return {LOCKSTEP_TIMED_OUT,
                "NCCL timed out waiting for the other ranks.\nName a network interface that all hosts can reach with "
                "--interface, and set NCCL_DEBUG=INFO to see more."};
      }
      std::vector<char> ignored;
      const Status status = store.Get(nccl::kIdKey, ignored);
      return status.code == LOCKSTEP_ABORTED ? status : Status();
    };
    PLUGIN_RETURN_IF_ERROR(channel_.Connect(config, store, patience));
    // NCCL connects two ranks at their first message, and waits for both meanwhile. Let that happen now.
    Collective greeting = {Kind::kAllToAll, channel_.scratch(), channel_.scratch() + size};
    for (size_t peer = 0; std::cmp_less(peer, size); ++peer) greeting.to.push_back({peer, 1});
    greeting.from = greeting.to;
    cudaStream_t stream = nullptr;
    RETURN_IF_CUDA_ERROR(cudaStreamCreateWithFlags, &stream, cudaStreamNonBlocking);
    Work work;
    Status status = channel_.Issue([&](ncclComm_t comm) { return SendAndReceive(greeting, comm, stream); }, patience);
    if (status.ok()) status = Record(stream, work);
    const auto has_arrived = [&] {
      status = Wait(work, Clock::now());
      if (Status spent = patience(); spent.code == LOCKSTEP_ABORTED) status = channel_.Break(std::move(spent));
      return status.code != LOCKSTEP_PENDING;
    };
    if (status.ok()) Poll(deadline, has_arrived);
    if (status.ok()) cudaStreamDestroy(stream);  // After a failure, a thread of NCCL may still be using it.
    if (status.code != LOCKSTEP_PENDING) return status;
    return channel_.Break({LOCKSTEP_TIMED_OUT,
                           "NCCL connected, but its first message never arrived.\n"
                           "Try NCCL_P2P_DISABLE=1, and set NCCL_DEBUG=INFO to see more."});
  }

  Status Run(Collective collective, const LockstepCall& call) override {
    auto work = std::make_unique<Work>();
    PLUGIN_RETURN_IF_ERROR(BreakOnFailure(Enqueue(collective, static_cast<cudaStream_t>(call.stream), *work)));
    if (call.work == nullptr) return Wait(*work, Clock::time_point::max());
    *call.work = work.release();
    return {};
  }

  Status Wait(LockstepWork& base, Clock::time_point deadline) override {
    auto& work = static_cast<Work&>(base);
    if (work.finished) return {};
    PLUGIN_RETURN_IF_ERROR(BreakOnFailure(channel_.UseDevice()));
    const nccl::BesideCaptures beside_captures;
    Status status;
    Poll(deadline, [&] {
      status = nccl::CheckCuda(cudaEventQuery(work.event.get()), "cudaEventQuery");
      // Second, because an abort also completes the event, with the data missing.
      if (Status health = channel_.Health(); !health.ok()) status = std::move(health);
      return status.code != LOCKSTEP_PENDING;
    });
    work.finished = status.ok();
    return BreakOnFailure(std::move(status));
  }

  Status StreamWait(LockstepWork& work, void* stream) override {
    PLUGIN_RETURN_IF_ERROR(channel_.Health());
    PLUGIN_RETURN_IF_ERROR(BreakOnFailure(channel_.UseDevice()));
    const cudaError_t result =
        cudaStreamWaitEvent(static_cast<cudaStream_t>(stream), static_cast<Work&>(work).event.get(), 0);
    return BreakOnFailure(nccl::CheckCuda(result, "cudaStreamWaitEvent"));
  }

  void Abort() override { static_cast<void>(channel_.Break(Aborted())); }

 private:
  Status BreakOnFailure(Status status) {
    return status.code > LOCKSTEP_PENDING ? channel_.Break(std::move(status)) : status;
  }

  Status Enqueue(const Collective& collective, cudaStream_t stream, Work& work) {
    PLUGIN_RETURN_IF_ERROR(channel_.UseDevice());
    PLUGIN_RETURN_IF_ERROR(channel_.Issue([&](ncclComm_t comm) { return Launch(collective, comm, stream); }));
    return Record(stream, work);
  }

  Status Record(cudaStream_t stream, Work& work) {
    cudaEvent_t event = nullptr;
    RETURN_IF_CUDA_ERROR(cudaEventCreateWithFlags, &event, cudaEventDisableTiming);
    work.event = Event(event, cudaEventDestroy);
    RETURN_IF_CUDA_ERROR(cudaEventRecord, event, stream);
    cudaStreamCaptureStatus capture = cudaStreamCaptureStatusNone;
    RETURN_IF_CUDA_ERROR(cudaStreamIsCapturing, stream, &capture);
    if (capture == cudaStreamCaptureStatusNone) last_event_ = work.event;
    return {};
  }

  ncclResult_t Launch(const Collective& c, ncclComm_t comm, cudaStream_t stream) const {
    if (c.kind == Kind::kAllToAll) return SendAndReceive(c, comm, stream);
    if (c.kind == Kind::kBarrier)
      return ncclAllReduce(channel_.scratch(), channel_.scratch(), 1, ncclUint8, ncclMax, comm, stream);
    if (c.count == 0) return ncclSuccess;
    if (c.kind == Kind::kBroadcast) return ncclBroadcast(c.send, c.receive, c.count, ncclUint8, c.root, comm, stream);
    if (c.kind == Kind::kAllGather) return ncclAllGather(c.send, c.receive, c.count, ncclUint8, comm, stream);
    return ncclAllReduce(c.send, c.receive, c.count, kTypes[c.type], kOps[c.op], comm, stream);
  }

  const int64_t timeout_ms_;
  nccl::Channel channel_;
  Event last_event_;  // Of the last collective outside a capture.
};

std::string LibraryVersion() {
  int code = 0;
  ncclGetVersion(&code);
  return "NCCL " + std::to_string(code / 10000) + "." + std::to_string(code / 100 % 100) + "." +
         std::to_string(code % 100);
}

}  // namespace

const LockstepInfo& Describe() {
  static const std::string version = LibraryVersion();
  static const LockstepInfo info = {sizeof info, LOCKSTEP_CUDA_MEMORY | LOCKSTEP_NEEDS_STORE, "nccl", version.c_str(),
                                    ""};
  return info;
}

Status Create(const LockstepConfig& config, std::unique_ptr<LockstepComm>& comm) {
  auto created = std::make_unique<NcclComm>(config);
  PLUGIN_RETURN_IF_ERROR(created->Connect(config));
  comm = std::move(created);
  return {};
}

Status Shutdown() { return {}; }

}  // namespace lockstep::plugin
