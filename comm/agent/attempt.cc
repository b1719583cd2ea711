#include "comm/agent/attempt.h"

#include <fcntl.h>

#include <cstdio>

#include "absl/strings/str_cat.h"
#include "base/files.h"
#include "base/status.h"
#include "base/text.h"
#include "comm/control/grace.h"
#include "comm/rendezvous/rendezvous.h"
#include "comm/wire/secret.h"

namespace lockstep::comm {

Attempt::Attempt(const LaunchPlan& plan, LaunchEnvironment node, Resources& resources,
                 std::function<bool(bool in_job)> job_is_gone)
    : plan_(plan),
      node_(std::move(node)),
      resources_(resources),
      job_is_gone_(std::move(job_is_gone)),
      workers_({node_.elasticity, node_.rank == 0, node_.one_host, plan.job_options.timeout.count()}, resources) {}

absl::StatusOr<Outcome> Attempt::Run() {
  RETURN_IF_ERROR(Prepare());
  LaunchEnvironment place = node_;
  for (int index = 0; const int local_rank : resources_.local_ranks) {
    RETURN_IF_ERROR(Start(place, local_rank, index++));
    if (!place.joining) ++place.rank;
  }
  const int status = supervisor_->Supervise();
  TakeReports();
  supervisor_.reset();
  mpi_.reset();
  const Outcome outcome = workers_.Conclude(status);
  const bool may_restart = workers_.job_is_lost() && (elastic() || resources_.restarts > 0);
  const int signal = outcome.status != 0 && !outcome.signalled && may_restart ? Pause() : 0;
  return signal == 0 ? outcome : Outcome{.status = 128 + signal, .signalled = true};
}

absl::Status Attempt::Prepare() {
  ASSIGN_OR_RETURN(const double grace, GraceSeconds(plan_.job_options.grace));
  ASSIGN_OR_RETURN(const std::string secret, node_.one_host ? "" : ReadSecret());
  // Also for one process: by itself it would start a runtime of its own, which listens on all interfaces.
  if (!plan_.mpirun.empty()) {
    ASSIGN_OR_RETURN(
        mpi_, MpiSession::Start({plan_.mpirun, plan_.cluster, plan_.processes, node_.restarts, plan_.job_options}));
  }
  ASSIGN_OR_RETURN(Pipe pipe, Pipe::Open(O_NONBLOCK));
  ASSIGN_OR_RETURN(channel_, AgentChannel::Open(node_.launcher_id));
  const auto tell_other_nodes = [this, secret](int local_rank) {
    LaunchEnvironment worker = node_;
    worker.rank += local_rank;
    worker.local_rank = local_rank;
    // An elastic run's later attempts expect nobody.
    if (!node_.one_host && (!elastic() || node_.restarts == 0)) ReportDeath(worker, secret);
  };
  supervisor_.emplace(signals_.emplace(std::move(pipe)),
                      Supervisor::Options{.first_rank = node_.rank,
                                          .elastic = elastic(),
                                          .timing = {plan_.job_options.timeout.count()},
                                          .grace = grace,
                                          .first_keeps_records = !plan_.users_program,
                                          .have_met = [this] { return workers_.any_has_met(); },
                                          .on_early_failure = tell_other_nodes,
                                          .on_exit = std::bind_front(&Attempt::OnExit, this),
                                          .on_tick = [this] { OnTick(); }});
  return absl::OkStatus();
}

absl::Status Attempt::Start(LaunchEnvironment place, int local_rank, int index) {
  // It is asked once, as the file may be replaced while the run goes on.
  static const std::string program = ProgramPath();
  // For `lockstep join`, rank 0 knows which local ranks are free.
  if (!plan_.joined_run) place.local_rank = local_rank;
  // Merging keeps what is already there.
  Variables variables = ToVariables(place);
  variables.merge(Variables(plan_.variables));
  if (mpi_) variables.merge(Variables(mpi_->variables(index)));
  variables.merge(ProcessVariables());
  const auto& argv = place.restarts > 0 && !plan_.restart_argv.empty() ? plan_.restart_argv : plan_.argv;
  fflush(nullptr);
  ASSIGN_OR_RETURN(Process process, Process::Start({program, argv, variables}));
  supervisor_->Add(std::move(process), local_rank);
  using enum WorkerGroup::Role;
  workers_.OnStart(local_rank, place.joining ? kNewcomer : place.rank == 0 ? kLeader : kFounder, Now());
  return absl::OkStatus();
}

void Attempt::TakeReports() {
  if (supervisor_->stop_signal() != 0) workers_.OnStopSignal();
  for (const Report& report : channel_.Take()) {
    if (workers_.OnReport(report)) supervisor_->ExpectTheEnd();
  }
}

void Attempt::OnTick() {
  TakeReports();
  if (job_is_gone_(workers_.any_in_job())) workers_.OnJobGone();
  for (const int local_rank : workers_.OnTick(Now())) supervisor_->Dismiss(local_rank);
}

bool Attempt::OnExit(int local_rank, const Process& process) {
  using enum WorkerGroup::Action;
  TakeReports();
  const WorkerGroup::Action action = workers_.OnExit(local_rank, {process.exit_status(), StopSignalOf(process)}, Now());
  if (action == kReplace)
    PrintNote(absl::StrCat("replacing it, with ", Counted(resources_.restarts, "restart"), " left."));
  if (action == kReplace || action == kRejoin) {
    LaunchEnvironment place = node_;
    place.rank = 1;
    place.size = 2;
    place.joining = true;
    if (const absl::Status started = Start(place, local_rank, 0); !started.ok()) PrintWarning(started.message());
  }
  return action == kCount;
}

int Attempt::Pause() {
  for (const double until = Now() + 0.5; Now() < until;) {
    if (const auto signal = signals_->Wait(0.05)) return signal->number;
  }
  return 0;
}

}  // namespace lockstep::comm
