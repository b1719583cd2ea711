#include "tools/cli/launcher/elastic/launcher.h"

#include <unistd.h>

#include "base/status.h"
#include "base/text.h"
#include "comm/control/network.h"
#include "tools/cli/launcher/elastic/census.h"
#include "tools/cli/launcher/elastic/crew.h"
#include "tools/cli/launcher/elastic/leadership.h"

namespace lockstep::tools {
namespace {

// A loss that comes back this often with no checkpoint in between is taken to be the run's own doing.
constexpr int kMostFruitlessRestarts = 3;

class ElasticLauncher {
 public:
  explicit ElasticLauncher(const LaunchPlan& plan)
      : plan_(plan),
        live_(plan.mpirun.empty()),
        leadership_(plan),
        // On one host it stays the same through all attempts, for those that have joined.
        job_id_(NodeEnvironment(plan, 0).job_id),
        resources_{.restarts = plan.cluster.max_restarts} {
    RestoreLocalRanks();
  }

  absl::StatusOr<int> Run() {
    if (leadership_.final_status() == 0) return FinishedElsewhere(0);
    while (true) {
      absl::StatusOr<Crew::Outcome> outcome = RunAttempt();
      if (!outcome.ok() && comm::MayPass(outcome.status().code())) {
        PrintError(outcome.status().message());
        outcome = Crew::Outcome{.outage = leads() && absl::IsUnavailable(outcome.status())};
      }
      RETURN_IF_ERROR(outcome.status());
      ++attempts_;
      if (outcome->status == 0 || outcome->signalled) return End(*outcome);
      leadership_.AwaitRenewal();
      NoticeNews(/*in_job=*/false);
      if (const std::optional<int> status = FinalStatus(); status && !outcome->expelled)
        return FinishedElsewhere(*status);
      if (!GoesOn(*outcome)) return End(*outcome);
    }
  }

 private:
  bool leads() const { return leadership_.leads() && !plan_.joined_run; }
  bool several_nodes() const { return plan_.cluster.nnodes > 1; }

  static int FinishedElsewhere(int status) {
    if (status == 0) PrintNote("the run has finished without this node.");
    return status;
  }

  void RestoreLocalRanks() {
    for (int local_rank = 0; local_rank < plan_.processes; ++local_rank) resources_.local_ranks.insert(local_rank);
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

  comm::LaunchEnvironment Place(int processes) const {
    const Cluster& cluster = plan_.cluster;
    comm::LaunchEnvironment node = NodeEnvironment(plan_, attempts_);
    node.job_id = job_id_;
    node.master_addr = leadership_.master_addr();
    if (plan_.joined_run) {
      node = *plan_.joined_run;
      node.launcher_id = comm::NewJobId();
    }
    node.elasticity = comm::Elasticity::kLive;
    node.min_nodes = cluster.min_nodes.value_or(1);
    node.max_nodes = several_nodes() ? cluster.nnodes : 0;
    if (StartsTogether()) return node;
    // Launchers on one host need other numbers to count as other nodes.
    if (!cluster.numbered && !leads()) node.node_rank = getpid();
    node.joining = !leads();
    node.rank = leads() ? 0 : 1;
    node.size = leads() ? processes : 2;
    return node;
  }

  // A fixed number of nodes begins as any other run does.
  bool StartsTogether() const {
    return several_nodes() && !plan_.cluster.min_nodes && attempts_ == 0 && leads() == (plan_.cluster.node_rank == 0);
  }

  absl::StatusOr<Crew::Outcome> RunAttempt() {
    new_leader_ = false;
    LaunchPlan plan = plan_;
    plan.processes = static_cast<int>(resources_.local_ranks.size());
    plan.cluster.master_addr = leadership_.master_addr();
    if (leadership_.took_over())
      plan.argv.insert(plan.argv.end(), plan.takeover_flags.begin(), plan.takeover_flags.end());
    comm::LaunchEnvironment node = Place(plan.processes);
    if (!live_ && several_nodes() && !StartsTogether()) {
      comm::LaunchEnvironment launcher = Place(1);
      launcher.launcher_id.clear();
      ASSIGN_OR_RETURN(const Census census, TakeCensus(launcher, plan.job_options));
      resources_.address = census.address;
      plan.cluster.nnodes = census.nodes;
      plan.cluster.node_rank = census.node_rank;
      node = NodeEnvironment(plan, attempts_);
    }
    if (!live_) node.elasticity = comm::Elasticity::kRestart;
    return Crew(plan, node, resources_, [this](bool in_job) { return NoticeNews(in_job) && live_; }).Run();
  }

  bool GoesOn(const Crew::Outcome& outcome) {
    if (outcome.would_recur) return false;
    // MPI needs as many processes on each node.
    const bool all_or_nothing = !live_ && several_nodes();
    if (outcome.expelled && (all_or_nothing || resources_.local_ranks.empty())) return false;
    if (live_ && !leads() && (!new_leader_ || resources_.local_ranks.empty())) return false;
    if (outcome.saved) fruitless_restarts_ = 0;
    const bool node_left = all_or_nothing && outcome.status == 128 + SIGTERM;
    if (!new_leader_ && !((outcome.outage || node_left) && ++fruitless_restarts_ <= kMostFruitlessRestarts)) {
      if (outcome.status != 1 || resources_.restarts == 0) {
        if (outcome.outage)
          PrintNote(absl::StrCat("giving up, as ", kMostFruitlessRestarts, " restarts in a row saved no checkpoint."));
        return false;
      }
      --resources_.restarts;
    }
    if (all_or_nothing) RestoreLocalRanks();
    if (resources_.local_ranks.empty()) resources_.local_ranks.insert(0);
    if (new_leader_ && leads())
      PrintNote(absl::StrCat("the first node is gone, so ", comm::HostName(), " takes over."));
    if (leads() || !live_) {
      PrintNote(absl::StrCat("restarting from the last checkpoint, with ",
                             Counted(std::ssize(resources_.local_ranks), "process", "processes"), " on this node."));
    }
    return true;
  }

  int End(const Crew::Outcome& outcome) {
    // A node that leaves, or is unfit, makes room for another to lead.
    if (outcome.status != 128 + SIGTERM && !outcome.expelled) leadership_.End(outcome.status);
    return outcome.status;
  }

  const LaunchPlan& plan_;
  const bool live_;
  Leadership leadership_;
  const std::string job_id_;
  Resources resources_;
  int attempts_ = 0;
  int fruitless_restarts_ = 0;
  bool new_leader_ = false;
};

}  // namespace

absl::StatusOr<int> LaunchElasticWorkers(const LaunchPlan& plan) { return ElasticLauncher(plan).Run(); }

}  // namespace lockstep::tools
