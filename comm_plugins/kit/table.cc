// The C table over plugin.h.
#include <cstdio>
#include <exception>
#include <memory>
#include <string>
#include <utility>

#include "comm/abi/lockstep_comm.h"
#include "comm_plugins/kit/plugin.h"
#include "comm_plugins/kit/status.h"
#include "comm_plugins/kit/waiting.h"

namespace lockstep::plugin {
namespace {

using Kind = Collective::Kind;

template <typename Body>
LockstepCode Report(LockstepError* error, Body body) {
  Status status;
  try {
    status = body();
  } catch (const std::exception& exception) {
    status = {LOCKSTEP_FAILED, exception.what()};
  }
  if (!status.ok()) std::snprintf(error->message, sizeof error->message, "%s", status.message.c_str());
  return status.code;
}

Status CheckRange(const char* what, int value, int last) {
  if (value >= 0 && value <= last) return {};
  return {LOCKSTEP_INVALID_ARGUMENT,
          std::string(what) + " is " + std::to_string(value) + ", not one of 0 to " + std::to_string(last) + "."};
}

Status CheckConfig(const LockstepConfig& config) {
  const LockstepInfo& info = Describe();
  const std::string subject = std::string("the ") + info.name + " plugin ";
  PLUGIN_RETURN_IF_ERROR(CheckRange("the rank", config.rank, config.size - 1));
  if (config.cuda_device >= 0 && !(info.flags & LOCKSTEP_CUDA_MEMORY)) {
    return {LOCKSTEP_UNSUPPORTED, subject + "takes host memory only.\nStage GPU buffers through host memory."};
  }
  if (config.cuda_device < 0 && !(info.flags & LOCKSTEP_HOST_MEMORY)) {
    return {LOCKSTEP_UNSUPPORTED, subject + "takes GPU memory only.\nOn the CPU, use --comm=gloo or --comm=mpi."};
  }
  if (config.store == nullptr && (info.flags & LOCKSTEP_NEEDS_STORE)) {
    return {LOCKSTEP_INVALID_ARGUMENT, subject + "needs a store to find its peers."};
  }
  return {};
}

LockstepCode CreateComm(const LockstepConfig* config, LockstepComm** comm, LockstepError* error) {
  return Report(error, [&]() -> Status {
    PLUGIN_RETURN_IF_ERROR(CheckConfig(*config));
    std::unique_ptr<LockstepComm> created;
    PLUGIN_RETURN_IF_ERROR(Create(*config, created));
    *comm = created.release();
    return {};
  });
}

Collective Between(Kind kind, const void* send, void* receive, uint64_t count = 0) {
  return {kind, static_cast<const std::byte*>(send), static_cast<std::byte*>(receive), count};
}

LockstepCode AllReduce(LockstepComm* comm, const void* send, void* receive, uint64_t count, LockstepDataType type,
                       LockstepReduceOp op, const LockstepCall* call, LockstepError* error) {
  return Report(error, [&] {
    PLUGIN_RETURN_IF_ERROR(CheckRange("the data type", type, LOCKSTEP_F64));
    PLUGIN_RETURN_IF_ERROR(CheckRange("the reduction", op, LOCKSTEP_MAX));
    Collective collective = Between(Kind::kAllReduce, send, receive, count);
    collective.type = type;
    collective.op = op;
    return comm->Run(std::move(collective), *call);
  });
}

LockstepCode Broadcast(LockstepComm* comm, void* buffer, uint64_t bytes, int32_t root, const LockstepCall* call,
                       LockstepError* error) {
  return Report(error, [&] {
    PLUGIN_RETURN_IF_ERROR(CheckRange("the root", root, comm->size - 1));
    Collective collective = Between(Kind::kBroadcast, buffer, buffer, bytes);
    collective.root = root;
    return comm->Run(std::move(collective), *call);
  });
}

LockstepCode AllGather(LockstepComm* comm, const void* send, void* receive, uint64_t bytes, const LockstepCall* call,
                       LockstepError* error) {
  return Report(error, [&] {
    Collective collective = Between(Kind::kAllGather, send, receive, bytes);
    collective.to.assign(comm->size, {0, bytes});
    collective.from = collective.to;
    for (int peer = 0; peer < comm->size; ++peer) collective.from[peer].offset = peer * bytes;
    return comm->Run(std::move(collective), *call);
  });
}

LockstepCode AllToAll(LockstepComm* comm, const void* send, const LockstepRegion* to, void* receive,
                      const LockstepRegion* from, const LockstepCall* call, LockstepError* error) {
  return Report(error, [&]() -> Status {
    if (to[comm->rank].size != from[comm->rank].size) {
      return {LOCKSTEP_INVALID_ARGUMENT, "this rank sends itself " + std::to_string(to[comm->rank].size) +
                                             " bytes but expects " + std::to_string(from[comm->rank].size) + "."};
    }
    Collective collective = Between(Kind::kAllToAll, send, receive);
    collective.to.assign(to, to + comm->size);
    collective.from.assign(from, from + comm->size);
    return comm->Run(std::move(collective), *call);
  });
}

LockstepCode Barrier(LockstepComm* comm, const LockstepCall* call, LockstepError* error) {
  return Report(error, [&] { return comm->Run({Kind::kBarrier}, *call); });
}

LockstepCode Wait(LockstepComm* comm, LockstepWork* work, int64_t timeout_ms, LockstepError* error) {
  return Report(error, [&] { return comm->Wait(*work, DeadlineIn(timeout_ms)); });
}

LockstepCode StreamWait(LockstepComm* comm, LockstepWork* work, void* stream, LockstepError* error) {
  return Report(error, [&] { return comm->StreamWait(*work, stream); });
}

constexpr LockstepPlugin kTable = {
    .struct_size = sizeof(LockstepPlugin),
    .version_major = LOCKSTEP_COMM_VERSION_MAJOR,
    .version_minor = LOCKSTEP_COMM_VERSION_MINOR,
    .describe = [] { return &Describe(); },
    .create = CreateComm,
    .abort = [](LockstepComm* comm) { comm->Abort(); },
    .destroy = [](LockstepComm* comm) { delete comm; },
    .all_reduce = AllReduce,
    .broadcast = Broadcast,
    .all_gather = AllGather,
    .all_to_all = AllToAll,
    .barrier = Barrier,
    .test = [](LockstepComm* comm, LockstepWork* work, LockstepError* error) { return Wait(comm, work, 0, error); },
    .wait = Wait,
    .stream_wait = StreamWait,
    .release = [](LockstepComm*, LockstepWork* work) { delete work; },
    .shutdown = [](LockstepError* error) { return Report(error, Shutdown); },
};

}  // namespace
}  // namespace lockstep::plugin

const LockstepPlugin* lockstep_comm_plugin() { return &lockstep::plugin::kTable; }
