#include "comm/agent/agent.h"

#include <unistd.h>

#include "absl/strings/str_cat.h"
#include "base/status.h"
#include "base/text.h"
#include "comm/agent/attempt.h"
#include "comm/agent/leadership.h"
#include "comm/agent/quorum.h"
#include "comm/membership/restart_policy.h"
#include "comm/wire/network.h"

namespace lockstep::comm {
namespace {

// Makes one attempt after another, for as long as the RestartPolicy says. A fixed launch is an elastic one that
// replaces nobody. In an elastic one, the node that leads starts the job with its own workers, and those of all other
// nodes come as newcomers.
class Agent {
 public:
  explicit Agent(const LaunchPlan& plan)
      : plan_(plan),
        elasticity_(!plan.cluster.elastic ? Elasticity::kNone
                    : plan.mpirun.empty() ? Elasticity::kLive
                                          : Elasticity::kRestart),
        leadership_(plan),
        resources_{.restarts = plan.cluster.max_restarts} {
    for (int local_rank = 0; local_rank < plan.processes; ++local_rank) resources_.local_ranks.insert(local_rank);
  }

  absl::StatusOr<int> Run() {
    if (leadership_.final_status() == 0) return FinishedElsewhere(0);
    while (true) {
      absl::StatusOr<Outcome> outcome = RunAttempt();
      // Under MPI the agents meet before their workers do, and can fail in the same ways.
      if (!outcome.ok() && MayPass(outcome.status().code())) {
        PrintError(outcome.status().message());
        outcome = Outcome{.outage = plan_.cluster.elastic && leads() && absl::IsUnavailable(outcome.status())};
      }
      RETURN_IF_ERROR(outcome.status());
      ++attempts_;
      if (outcome->status == 0 || outcome->signalled) return End(*outcome);
      leadership_.AwaitRenewal();
      NoticeNews(/*in_job=*/false);
      if (const std::optional<int> status = FinalStatus(); status && !outcome->expelled)
        return FinishedElsewhere(*status);
      const RestartPolicy::Decision decision =
          policy_.After(*outcome, {elasticity_, plan_.processes, several_nodes(), leads(), new_leader_}, resources_);
      Announce(decision);
      if (decision != RestartPolicy::Decision::kRestart) return End(*outcome);
    }
  }

 private:
  bool leads() const { return leadership_.leads() && !plan_.joined_run; }
  bool live() const { return elasticity_ == Elasticity::kLive; }
  bool several_nodes() const { return plan_.cluster.nnodes > 1; }

  static int FinishedElsewhere(int status) {
    if (status == 0) PrintNote("the run has finished without this node.");
    return status;
  }

  std::optional<int> FinalStatus() const {
    return plan_.joined_run ? plan_.joined_run_status() : leadership_.final_status();
  }

  // Whether the job that this node follows is gone for good. While its workers are `in_job`, a lease that has run out
  // shows only a slow file system.
  bool NoticeNews(bool in_job) {
    new_leader_ |= leadership_.Refresh(in_job ? "" : resources_.address);
    return new_leader_ || FinalStatus();
  }

  // Whether the nodes' ranks follow from their numbers. An elastic run on a fixed number of nodes begins so too.
  bool StartsTogether() const {
    const Cluster& cluster = plan_.cluster;
    if (!cluster.elastic) return true;
    return several_nodes() && !cluster.min_nodes && attempts_ == 0 && leads() == (cluster.node_rank == 0);
  }

  LaunchEnvironment FixedPlace(const Cluster& cluster, int processes) const {
    const std::string command = plan_.argv.size() > 1 ? plan_.argv[1] : "";
    return {.rank = cluster.node_rank * processes,
            .size = cluster.nnodes * processes,
            .node_rank = cluster.node_rank,
            .one_host = cluster.nnodes == 1,
            .job_id = cluster.nnodes > 1 ? absl::StrCat(command, "/", cluster.job_id)
                      : live()           ? lasting_job_id_
                                         : NewJobId(),
            .master_addr = leadership_.master_addr(),
            .master_port = cluster.master_port,
            .restarts = attempts_,
            .launcher_id = NewJobId()};
  }

  LaunchEnvironment Place(int processes) const {
    const Cluster& cluster = plan_.cluster;
    LaunchEnvironment node = plan_.joined_run.value_or(FixedPlace(cluster, processes));
    if (!cluster.elastic) return node;
    node.launcher_id = NewJobId();
    node.elasticity = Elasticity::kLive;
    node.min_nodes = cluster.min_nodes.value_or(1);
    node.max_nodes = several_nodes() ? cluster.nnodes : 0;
    if (StartsTogether()) return node;
    // Agents on one host need other numbers to count as other nodes.
    if (!cluster.numbered && !leads()) node.node_rank = getpid();
    node.joining = !leads();
    node.rank = leads() ? 0 : 1;
    node.size = leads() ? processes : 2;
    return node;
  }

  absl::StatusOr<Outcome> RunAttempt() {
    new_leader_ = false;
    LaunchPlan plan = plan_;
    plan.processes = static_cast<int>(resources_.local_ranks.size());
    plan.cluster.master_addr = leadership_.master_addr();
    if (leadership_.took_over())
      plan.argv.insert(plan.argv.end(), plan.takeover_flags.begin(), plan.takeover_flags.end());
    LaunchEnvironment node = Place(plan.processes);
    if (!live() && several_nodes() && !StartsTogether()) {
      LaunchEnvironment agent = Place(1);
      agent.launcher_id.clear();
      ASSIGN_OR_RETURN(const Quorum quorum, AwaitQuorum(agent, plan.job_options));
      resources_.address = quorum.address;
      plan.cluster.nnodes = quorum.nodes;
      plan.cluster.node_rank = quorum.node_rank;
      node = FixedPlace(plan.cluster, plan.processes);
    }
    node.elasticity = elasticity_;
    return Attempt(plan, node, resources_, [this](bool in_job) { return NoticeNews(in_job) && live(); }).Run();
  }

  void Announce(RestartPolicy::Decision decision) const {
    if (decision == RestartPolicy::Decision::kGiveUp) {
      PrintNote(absl::StrCat("giving up, as ", RestartPolicy::kMostFruitlessRestarts,
                             " restarts in a row saved no checkpoint."));
    }
    if (decision != RestartPolicy::Decision::kRestart) return;
    if (new_leader_ && leads()) PrintNote(absl::StrCat("the first node is gone, so ", HostName(), " takes over."));
    if (!plan_.cluster.elastic) {
      PrintNote(absl::StrCat("restarting the workers (restart ", attempts_, " of ", plan_.cluster.max_restarts, ")."));
    } else if (leads() || !live()) {
      PrintNote(absl::StrCat("restarting from the last checkpoint, with ",
                             Counted(std::ssize(resources_.local_ranks), "process", "processes"), " on this node."));
    }
  }

  int End(const Outcome& outcome) {
    // A node that leaves, or is unfit, makes room for another to lead.
    if (outcome.status != 128 + SIGTERM && !outcome.expelled) leadership_.End(outcome.status);
    return outcome.status;
  }

  const LaunchPlan& plan_;
  const Elasticity elasticity_;
  const std::string lasting_job_id_ = NewJobId();  // Workers that have joined on this host find the next attempt by it.
  Leadership leadership_;
  RestartPolicy policy_;
  Resources resources_;
  int attempts_ = 0;
  bool new_leader_ = false;
};

}  // namespace

absl::StatusOr<int> LaunchWorkers(const LaunchPlan& plan) { return Agent(plan).Run(); }

}  // namespace lockstep::comm
