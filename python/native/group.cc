// The job behind torch.distributed's back end and lockstep.horovod, as calls on a Negotiator.

#include <algorithm>
#include <set>

#include "base/status.h"
#include "python/native/bridge.h"
#include "python/native/own_mpi.h"
#include "trainers/backend/negotiator.h"

namespace lockstep::python {
namespace {

using trainers::Request;
using Work = std::shared_ptr<trainers::Negotiator::Work>;

struct PythonGroup {
  std::optional<OwnMpi> mpi;
  std::optional<trainers::Client> client;
  std::unique_ptr<trainers::Negotiator> queue;
};

}  // namespace

extern "C" {

// No facts if no launcher started this process.
const char* lockstep_launcher(const Entry** facts) {
  return Report([&] {
    ASSIGN_OR_RETURN(const std::optional<comm::LaunchEnvironment> place, comm::DetectLauncher());
    std::map<std::string, double> values;
    if (place) values = {{"rank", place->rank}, {"size", place->size}, {"restarts", place->restarts}};
    if (place && place->local_rank) values["local_rank"] = *place->local_rank;
    *facts = EntriesOf(values);
    return absl::OkStatus();
  });
}

// `variables`, unless empty, stand for those of a launcher. A job that `is_part` is one of some of another's ranks.
const char* lockstep_group_join(const char* face, const Entry* options, const Entry* variables, bool is_part,
                                PythonGroup** joined) {
  return Report([&] {
    Config config;
    trainers::SetOptions(config, TextsOf(options));
    ASSIGN_OR_RETURN(const std::optional<comm::LaunchEnvironment> place,
                     comm::DetectLauncher(Listed(variables).empty() ? comm::ProcessVariables() : TextsOf(variables)));
    auto group = std::make_unique<PythonGroup>();
    group->client.emplace(face, config, place, is_part).connect =
        std::bind_front(&OwnMpi::Connect, &group->mpi.emplace());
    *joined = group.release();
    return absl::OkStatus();
  });
}

// `address` is where the other ranks reach this one.
const char* lockstep_group_start(PythonGroup* group, const Entry** facts, const char** address) {
  return Report([&] {
    trainers::Client& client = *group->client;
    client.Call([&] {
      ASSIGN_OR_RETURN(group->queue, trainers::Negotiator::Start(client));
      return absl::OkStatus();
    });
    const comm::Job& job = client.job();
    // As Horovod counts: the nodes that have a process of this one's local rank.
    const std::vector<int>& nodes = job.nodes();
    std::set<int> across(nodes.begin(), nodes.end());
    const auto local_size = [&](int node) { return std::ranges::count(nodes, node); };
    const bool homogeneous =
        std::ranges::all_of(across, [&](int node) { return local_size(node) == job.local_size(); });
    std::erase_if(across, [&](int node) { return local_size(node) <= job.local_rank(); });
    *facts = EntriesOf({{"rank", job.rank()},
                        {"size", job.size()},
                        {"local_rank", job.local_rank()},
                        {"local_size", job.local_size()},
                        {"cross_rank", std::distance(across.begin(), across.lower_bound(nodes[job.rank()]))},
                        {"cross_size", across.size()},
                        {"homogeneous", homogeneous},
                        {"over_mpi", client.group().plugin().name == "mpi"}});
    *address = job.address().c_str();
    return absl::OkStatus();
  });
}

// `splits` is null or has `split_count` numbers. `refused` says that the error is in the arguments.
const char* lockstep_group_submit(PythonGroup* group, Request::Kind kind, const char* call, const char* name,
                                  c10::TensorImpl* tensor, Request::Op op, int root, const int64_t* splits,
                                  int64_t split_count, c10::TensorImpl* output, Work** work, bool* refused) {
  return Report([&] {
    absl::StatusOr<Work> submitted = group->queue->Submit({.kind = kind,
                                                           .call = call,
                                                           .tensor = TensorOf(tensor),
                                                           .op = op,
                                                           .root = root,
                                                           .splits = {splits, splits + split_count},
                                                           .output = TensorOf(output)},
                                                          name);
    *refused = absl::IsInvalidArgument(submitted.status());
    if (submitted.ok()) *work = new Work(*submitted);
    return submitted.status();
  });
}

// `received` gets an exchange's rows from each rank. With no seconds it only asks whether the work has finished.
const char* lockstep_group_wait(PythonGroup* group, Work* work, double seconds, bool* done, int64_t* received) {
  return Report([&] {
    const std::optional<absl::Status> result = group->queue->Wait(**work, std::chrono::duration<double>(seconds));
    *done = result.has_value() && (seconds > 0 || !result->ok() || trainers::Negotiator::HasFinished(**work));
    if (*done) std::ranges::copy((*work)->collective.received, received);
    return result.value_or(absl::OkStatus());
  });
}

const char* lockstep_work_destroy(Work* work) {
  delete work;
  return nullptr;
}

// With `failure`, which may be null, the other ranks are told why. Only waits and failing submissions may follow.
const char* lockstep_group_close(PythonGroup* group, const char* failure) {
  if (failure != nullptr) group->client->job().Fail(absl::AbortedError(failure)).IgnoreError();
  if (group->queue) group->queue->Stop();
  group->client.reset();
  group->mpi.reset();
  return nullptr;
}

const char* lockstep_group_destroy(PythonGroup* group) {
  delete group;
  return nullptr;
}

}  // extern "C"
}  // namespace lockstep::python
