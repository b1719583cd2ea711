#include "comm/testing/test_plugin.h"

#include <algorithm>
#include <bit>
#include <condition_variable>
#include <cstdio>
#include <cstring>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "comm/abi/lockstep_comm.h"
#include "comm/communicator.h"

namespace {

// One rank's side of a collective.
struct Part {
  std::string signature;  // The same on all ranks.
  const char* send = nullptr;
  char* receive = nullptr;
  std::vector<LockstepRegion> to;
  std::vector<LockstepRegion> from;
  // Moves the data for all ranks. False if their parts don't fit.
  std::function<bool(const std::vector<Part*>&)> run;
  LockstepCode result = LOCKSTEP_PENDING;
};

// The ranks of one communicator. The last to start a collective carries it out.
struct Group {
  explicit Group(int size) : queues(size) {}

  std::mutex mutex;
  std::condition_variable changed;
  std::vector<std::deque<std::shared_ptr<Part>>> queues;
};

}  // namespace

struct LockstepComm {
  std::shared_ptr<Group> group;
  int rank;
  bool blocks;
  bool aborted = false;
};

struct LockstepWork {
  std::shared_ptr<Part> part;
};

namespace lockstep::comm {
namespace {

LockstepCode Create(const LockstepConfig* config, LockstepComm** comm, LockstepError* error) {
  static std::mutex mutex;
  static std::map<uint64_t, std::weak_ptr<Group>> groups;
  const LockstepStore& store = *config->store;
  std::shared_ptr<Group> group;
  uint64_t id = 0;
  if (config->rank == 0) {
    const std::lock_guard lock(mutex);
    id = groups.size();
    groups[id] = group = std::make_shared<Group>(config->size);
    store.set(store.context, "group", &id, sizeof(id), config->timeout_ms, error);
  } else {
    uint64_t size = 0;
    const LockstepCode code = store.get(store.context, "group", &id, sizeof(id), &size, config->timeout_ms, error);
    if (code != LOCKSTEP_OK) return code;
    const std::lock_guard lock(mutex);
    group = groups[id].lock();
  }
  if (group == nullptr) {
    snprintf(error->message, sizeof(error->message), "rank 0 is gone");
    return LOCKSTEP_FAILED;
  }
  *comm = new LockstepComm{group, config->rank, config->cuda_device == 0};
  return LOCKSTEP_OK;
}

void Abort(LockstepComm* comm) {
  const std::lock_guard lock(comm->group->mutex);
  comm->aborted = true;
  for (const auto& part : std::exchange(comm->group->queues[comm->rank], {})) part->result = LOCKSTEP_ABORTED;
  comm->group->changed.notify_all();
}

void Destroy(LockstepComm* comm) {
  Abort(comm);
  delete comm;
}

LockstepCode Wait(LockstepComm* comm, LockstepWork* work, int64_t timeout_ms, LockstepError* error) {
  std::unique_lock lock(comm->group->mutex);
  const LockstepCode& result = work->part->result;
  comm->group->changed.wait_for(lock, timeout_ms < 0 ? std::chrono::years(1) : std::chrono::milliseconds(timeout_ms),
                                [&] { return result != LOCKSTEP_PENDING; });
  if (result > LOCKSTEP_PENDING) {
    snprintf(error->message, sizeof(error->message), result == LOCKSTEP_ABORTED ? "aborted" : "the calls don't match");
  }
  return result;
}

void RunIfAllHaveCome(Group& group) {
  if (std::ranges::any_of(group.queues, [](const auto& queue) { return queue.empty(); })) return;
  std::vector<Part*> parts;
  for (const auto& queue : group.queues) parts.push_back(queue.front().get());
  const bool done =
      std::ranges::all_of(parts, [&](const Part* part) { return part->signature == parts[0]->signature; }) &&
      parts[0]->run(parts);
  for (auto& queue : group.queues) {
    queue.front()->result = done ? LOCKSTEP_OK : LOCKSTEP_FAILED;
    queue.pop_front();
  }
  group.changed.notify_all();
}

LockstepCode Start(LockstepComm* comm, Part part, const LockstepCall* call, LockstepError* error) {
  LockstepWork work{std::make_shared<Part>(std::move(part))};
  {
    const std::lock_guard lock(comm->group->mutex);
    if (comm->aborted) {
      work.part->result = LOCKSTEP_ABORTED;
    } else {
      comm->group->queues[comm->rank].push_back(work.part);
      RunIfAllHaveCome(*comm->group);
    }
  }
  if (call->work == nullptr || comm->blocks) {
    if (const LockstepCode code = Wait(comm, &work, LOCKSTEP_FOREVER, error); code != LOCKSTEP_OK) return code;
  }
  if (call->work != nullptr) *call->work = new LockstepWork(work);
  return LOCKSTEP_OK;
}

struct BFloat16 {
  uint16_t bits;

  explicit BFloat16(float value) {
    const auto wide = std::bit_cast<uint32_t>(value);
    bits = value != value ? 0x7fc0 : (wide + 0x7fff + ((wide >> 16) & 1)) >> 16;
  }
  explicit operator float() const { return std::bit_cast<float>(uint32_t{bits} << 16); }
};

template <typename Stored, typename Computed = Stored>
void Combine(char* total, const char* addend, uint64_t count, LockstepReduceOp op) {
  for (uint64_t i = 0; i < count; ++i) {
    Stored& target = reinterpret_cast<Stored*>(total)[i];
    const auto a = static_cast<Computed>(target);
    const auto b = static_cast<Computed>(reinterpret_cast<const Stored*>(addend)[i]);
    target = static_cast<Stored>(op == LOCKSTEP_SUM    ? a + b
                                 : op == LOCKSTEP_PROD ? a * b
                                 : op == LOCKSTEP_MIN  ? std::min(a, b)
                                                       : std::max(a, b));
  }
}

// Unlike memmove, takes null with no bytes.
void Copy(char* to, const char* from, uint64_t bytes) {
  if (bytes > 0) memmove(to, from, bytes);
}

Part NewPart(std::string signature, const void* send, void* receive) {
  return {std::move(signature), static_cast<const char*>(send), static_cast<char*>(receive)};
}

LockstepCode AllReduce(LockstepComm* comm, const void* send, void* receive, uint64_t count, LockstepDataType type,
                       LockstepReduceOp op, const LockstepCall* call, LockstepError* error) {
  Part part = NewPart(absl::StrCat("all-reduce ", count, " ", type, " ", op), send, receive);
  part.run = [=](const std::vector<Part*>& parts) {
    constexpr decltype(&Combine<float>) kCombine[] = {
        Combine<uint8_t>,         Combine<int32_t>, Combine<int64_t>, Combine<_Float16, float>,
        Combine<BFloat16, float>, Combine<float>,   Combine<double>};
    const uint64_t bytes = count * SizeOf(static_cast<DataType>(type));
    Copy(parts[0]->receive, parts[0]->send, bytes);
    for (size_t rank = 1; rank < parts.size(); ++rank) kCombine[type](parts[0]->receive, parts[rank]->send, count, op);
    for (Part* each : parts) Copy(each->receive, parts[0]->receive, bytes);
    return true;
  };
  return Start(comm, std::move(part), call, error);
}

LockstepCode Broadcast(LockstepComm* comm, void* buffer, uint64_t bytes, int32_t root, const LockstepCall* call,
                       LockstepError* error) {
  Part part = NewPart(absl::StrCat("broadcast ", bytes, " ", root), buffer, buffer);
  part.run = [=](const std::vector<Part*>& parts) {
    for (Part* each : parts) Copy(each->receive, parts[root]->send, each == parts[root] ? 0 : bytes);
    return true;
  };
  return Start(comm, std::move(part), call, error);
}

bool ExchangeRegions(const std::vector<Part*>& parts) {
  for (size_t source = 0; source < parts.size(); ++source) {
    for (size_t target = 0; target < parts.size(); ++target) {
      const LockstepRegion out = parts[source]->to[target];
      const LockstepRegion in = parts[target]->from[source];
      if (out.size != in.size) return false;
      Copy(parts[target]->receive + in.offset, parts[source]->send + out.offset, out.size);
    }
  }
  return true;
}

LockstepCode AllGather(LockstepComm* comm, const void* send, void* receive, uint64_t bytes, const LockstepCall* call,
                       LockstepError* error) {
  Part part = NewPart("all-gather", send, receive);
  for (size_t rank = 0; rank < comm->group->queues.size(); ++rank) {
    part.to.push_back({0, bytes});
    part.from.push_back({rank * bytes, bytes});
  }
  part.run = ExchangeRegions;
  return Start(comm, std::move(part), call, error);
}

LockstepCode AllToAll(LockstepComm* comm, const void* send, const LockstepRegion* to, void* receive,
                      const LockstepRegion* from, const LockstepCall* call, LockstepError* error) {
  Part part = NewPart("all-to-all", send, receive);
  part.to.assign(to, to + comm->group->queues.size());
  part.from.assign(from, from + comm->group->queues.size());
  part.run = ExchangeRegions;
  return Start(comm, std::move(part), call, error);
}

LockstepCode Barrier(LockstepComm* comm, const LockstepCall* call, LockstepError* error) {
  return Start(comm, {.signature = "barrier", .run = [](const auto&) { return true; }}, call, error);
}

template <uint32_t kMemory>
constexpr LockstepInfo kInfo = {sizeof(LockstepInfo), kMemory | LOCKSTEP_NEEDS_STORE, "test", "in-process", ""};

template <uint32_t kMemory>
constexpr LockstepPlugin kTable = {
    .struct_size = sizeof(LockstepPlugin),
    .version_major = LOCKSTEP_COMM_VERSION_MAJOR,
    .version_minor = LOCKSTEP_COMM_VERSION_MINOR,
    .describe = [] { return &kInfo<kMemory>; },
    .create = Create,
    .abort = Abort,
    .destroy = Destroy,
    .all_reduce = AllReduce,
    .broadcast = Broadcast,
    .all_gather = AllGather,
    .all_to_all = AllToAll,
    .barrier = Barrier,
    .test = [](LockstepComm* comm, LockstepWork* work, LockstepError* error) { return Wait(comm, work, 0, error); },
    .wait = Wait,
    .stream_wait = [](LockstepComm* comm, LockstepWork* work, void*,
                      LockstepError* error) { return Wait(comm, work, LOCKSTEP_FOREVER, error); },
    .release = [](LockstepComm*, LockstepWork* work) { delete work; },
    .shutdown = [](LockstepError*) -> LockstepCode { return LOCKSTEP_OK; },
};

}  // namespace

Plugin TestPlugin(TestMemory memory) {
  const auto* table = memory == TestMemory::kHost ? &kTable<LOCKSTEP_HOST_MEMORY> : &kTable<LOCKSTEP_CUDA_MEMORY>;
  return Plugin::FromTable(table, "(test plugin)").value();
}

}  // namespace lockstep::comm
