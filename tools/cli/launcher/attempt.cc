#include "tools/cli/launcher/attempt.h"

#include <fcntl.h>

#include <chrono>
#include <cstdio>

#include "absl/strings/str_cat.h"
#include "base/files.h"
#include "base/status.h"
#include "comm/control/grace.h"
#include "comm/control/rendezvous.h"
#include "comm/control/secret.h"

namespace lockstep::tools {
namespace {

// Asked once, as the file may be replaced while the run goes on.
const std::string& Program() {
  static const std::string path = ProgramPath();
  return path;
}

}  // namespace

comm::LaunchEnvironment NodeEnvironment(const LaunchPlan& plan, int restarts) {
  const Cluster& cluster = plan.cluster;
  const std::string command = plan.argv.size() > 1 ? plan.argv[1] : "";
  return {.rank = cluster.node_rank * plan.processes,
          .size = cluster.nnodes * plan.processes,
          .node_rank = cluster.node_rank,
          .one_host = cluster.nnodes == 1,
          .job_id = cluster.nnodes == 1 ? comm::NewJobId() : absl::StrCat(command, "/", cluster.job_id),
          .master_addr = cluster.master_addr,
          .master_port = cluster.master_port,
          .restarts = restarts,
          .launcher_id = comm::NewJobId()};
}

absl::StatusOr<std::unique_ptr<Attempt>> Attempt::Open(const LaunchPlan& plan, const comm::LaunchEnvironment& node,
                                                       Supervisor::Options hooks) {
  std::unique_ptr<Attempt> attempt(new Attempt(plan));
  ASSIGN_OR_RETURN(const double grace, comm::GraceSeconds(plan.job_options.grace));
  ASSIGN_OR_RETURN(const std::string secret, node.one_host ? "" : comm::ReadSecret());
  // Also for one process: by itself it would start a runtime of its own, which listens on all interfaces.
  if (!plan.mpirun.empty()) {
    ASSIGN_OR_RETURN(attempt->mpi_,
                     MpiSession::Start({plan.mpirun, plan.cluster, plan.processes, node.restarts, plan.job_options}));
  }
  ASSIGN_OR_RETURN(Pipe pipe, Pipe::Open(O_NONBLOCK));
  ASSIGN_OR_RETURN(attempt->door_, comm::LauncherDoor::Open(node.launcher_id));
  const auto tell_other_nodes = [node, secret](int local_rank) {
    comm::LaunchEnvironment worker = node;
    worker.rank += local_rank;
    worker.local_rank = local_rank;
    // An elastic run's later attempts expect nobody.
    if (!node.one_host && (node.elasticity == comm::Elasticity::kNone || node.restarts == 0))
      comm::ReportDeath(worker, secret);
  };
  attempt->supervisor_.emplace(attempt->signals_.emplace(std::move(pipe)),
                               Supervisor::Options{.first_rank = node.rank,
                                                   .timing = {plan.job_options.timeout.count()},
                                                   .grace = grace,
                                                   .first_keeps_records = !plan.users_program,
                                                   .have_met = [&door = attempt->door_] { return door.WasKnockedAt(); },
                                                   .on_early_failure = tell_other_nodes,
                                                   .excuses = std::move(hooks.excuses),
                                                   .tend = std::move(hooks.tend)});
  return attempt;
}

absl::Status Attempt::Start(const comm::LaunchEnvironment& worker, int index) {
  // Merging keeps what is already there.
  comm::Variables variables = comm::ToVariables(worker);
  variables.merge(comm::Variables(plan_.variables));
  if (mpi_) variables.merge(comm::Variables(mpi_->variables(index)));
  variables.merge(comm::ProcessVariables());
  const auto& argv = worker.restarts > 0 && !plan_.restart_argv.empty() ? plan_.restart_argv : plan_.argv;
  fflush(nullptr);
  ASSIGN_OR_RETURN(Process process, Process::Start({Program(), argv, variables}));
  supervisor_->Add(std::move(process), worker.local_rank.value_or(0));
  return absl::OkStatus();
}

int Attempt::Supervise() {
  const int status = supervisor_->Supervise();
  supervisor_.reset();
  mpi_.reset();
  return status;
}

int Attempt::Pause() {
  const auto until = std::chrono::steady_clock::now() + std::chrono::milliseconds(500);
  while (std::chrono::steady_clock::now() < until) {
    if (const auto signal = signals_->Wait(0.05)) return signal->number;
  }
  return 0;
}

}  // namespace lockstep::tools
