#include "tools/cli/launcher/launcher.h"

#include <fcntl.h>

#include <chrono>
#include <cstdio>
#include <memory>

#include "absl/strings/str_cat.h"
#include "base/files.h"
#include "base/status.h"
#include "base/text.h"
#include "comm/control/grace.h"
#include "comm/control/network.h"
#include "comm/control/rendezvous.h"
#include "comm/control/secret.h"
#include "tools/cli/launcher/mpi_session.h"
#include "tools/cli/launcher/process.h"
#include "tools/cli/launcher/signal_queue.h"

namespace lockstep::tools {
namespace {

constexpr std::chrono::milliseconds kPauseBeforeRestart(500);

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

comm::LaunchEnvironment WorkerPlace(comm::LaunchEnvironment node, int local_rank) {
  node.rank += local_rank;
  node.local_rank = local_rank;
  return node;
}

absl::StatusOr<int> Attempt(const LaunchPlan& plan, const std::string& program, int restarts) {
  const comm::LaunchEnvironment node = NodeEnvironment(plan, restarts);
  ASSIGN_OR_RETURN(const double grace, comm::GraceSeconds(plan.job_options.grace));
  ASSIGN_OR_RETURN(const std::string secret, node.one_host ? "" : comm::ReadSecret());
  if (secret.empty()) comm::NoteTrustInNetwork(node);
  std::unique_ptr<MpiSession> mpi;
  // Also for one process: by itself it would start a runtime of its own, which listens on all interfaces.
  if (!plan.mpirun.empty()) {
    ASSIGN_OR_RETURN(mpi, MpiSession::Start({plan.mpirun, plan.cluster, plan.processes, restarts, plan.job_options}));
  }
  ASSIGN_OR_RETURN(Pipe pipe, Pipe::Open(O_NONBLOCK));
  SignalQueue signals(std::move(pipe));
  // A worker knocks here when it is through the rendezvous.
  ASSIGN_OR_RETURN(const comm::Descriptor door, comm::ListenLocal(node.launcher_id));
  const auto tell_other_nodes = [&](int local_rank) {
    if (!node.one_host) comm::ReportDeath(WorkerPlace(node, local_rank), secret);
  };
  std::optional<Supervisor> supervisor(std::in_place, signals,
                                       Supervisor::Options{.first_rank = node.rank,
                                                           .timing = {plan.job_options.timeout.count()},
                                                           .grace = grace,
                                                           .first_keeps_records = !plan.users_program,
                                                           .have_met = [&] { return comm::Accept(door).valid(); },
                                                           .on_early_failure = tell_other_nodes});
  fflush(nullptr);
  for (int local_rank = 0; local_rank < plan.processes; ++local_rank) {
    // Merging keeps what is already there.
    comm::Variables variables = comm::ToVariables(WorkerPlace(node, local_rank));
    variables.merge(comm::Variables(plan.variables));
    if (mpi) variables.merge(comm::Variables(mpi->variables(local_rank)));
    variables.merge(comm::ProcessVariables());
    const auto& argv = restarts > 0 && !plan.restart_argv.empty() ? plan.restart_argv : plan.argv;
    ASSIGN_OR_RETURN(Process worker, Process::Start({program, argv, variables}));
    supervisor->Add(std::move(worker));
  }
  const int status = supervisor->Supervise();
  // Clears up while further signals are still caught.
  supervisor.reset();
  mpi.reset();
  if (status != 1 || restarts == plan.cluster.max_restarts) return status;
  // Gives other nodes time to notice, and a signal that came with the failure time to arrive.
  for (const auto until = std::chrono::steady_clock::now() + kPauseBeforeRestart;
       std::chrono::steady_clock::now() < until;) {
    if (const auto signal = signals.Wait(0.05)) return 128 + signal->number;
  }
  return status;
}

}  // namespace

absl::StatusOr<int> LaunchWorkers(const LaunchPlan& plan) {
  const std::string program = ProgramPath();
  for (int restarts = 0;; ++restarts) {
    absl::StatusOr<int> status = Attempt(plan, program, restarts);
    // The same as when workers fail to meet, which under MPI the launchers try first.
    if (absl::IsUnavailable(status.status())) {
      PrintError(status.status().message());
      status = 1;
    }
    if (!status.ok() || *status != 1 || restarts == plan.cluster.max_restarts) return status;
    PrintNote(absl::StrCat("restarting the workers (restart ", restarts + 1, " of ", plan.cluster.max_restarts, ")."));
  }
}

}  // namespace lockstep::tools
