#include "tools/launcher/launcher.h"

#include <fcntl.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstdio>
#include <cstring>
#include <memory>

#include "absl/strings/str_cat.h"
#include "base/files.h"
#include "base/status.h"
#include "base/text.h"
#include "comm/network.h"
#include "tools/launcher/mpi_session.h"
#include "tools/launcher/process.h"
#include "tools/launcher/signal_queue.h"

namespace lockstep::tools {
namespace {

// Seconds that workers get to end by themselves after one has failed. The node's first worker prints the error and
// keeps the records, so there is little to wait for once it is gone.
constexpr double kGrace = 8;
constexpr double kGraceAfterFirstWorker = 1.5;
// One Ctrl-C can arrive twice, as `timeout` and `bazel run` signal both a process and its group.
constexpr double kLeastBetweenInterrupts = 0.25;
constexpr double kPauseBeforeRestart = 0.5;

double Now() { return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count(); }

// The signal on which a worker stopped, tidily or not, or 0.
int StopSignal(const Process& worker) {
  for (const int number : {SIGINT, SIGTERM}) {
    if (worker.exit_status() == 128 + number || worker.fatal_signal() == number) return number;
  }
  return 0;
}

// One attempt's workers, from start to exit status.
class Crew {
 public:
  Crew(SignalQueue& signals, int first_rank) : signals_(signals), first_rank_(first_rank) {}

  void Add(Process worker) { workers_.push_back(std::move(worker)); }

  int Supervise() {
    std::vector<bool> seen(workers_.size());
    while (Now() < deadline_) {
      bool any_active = false;
      for (size_t i = 0; i < workers_.size(); ++i) {
        if (workers_[i].Running()) {
          any_active |= !workers_[i].suspended() || deadline_ == INFINITY;
        } else if (!seen[i]) {
          seen[i] = true;
          NoteExit(i);
        }
      }
      if (!any_active) break;
      if (const auto signal = signals_.Wait(0.25)) PassOn(*signal);
    }
    return Outcome();
  }

 private:
  void NoteExit(size_t index) {
    const Process& worker = workers_[index];
    if (const std::optional<int> number = worker.fatal_signal(); number && stop_signal_ == 0) {
      PrintNote(absl::StrCat("rank ", first_rank_ + index, " on ", comm::HostName(), " (process ", worker.pid(),
                             ") was ended by signal ", *number, " (", strsignal(*number), ")."));
    }
    if (worker.exit_status() != 0) deadline_ = std::min(deadline_, Now() + kGrace);
    if (deadline_ != INFINITY && workers_[0].exit_status()) {
      deadline_ = std::min(deadline_, Now() + (StopSignal(worker) != 0 ? kGrace : kGraceAfterFirstWorker));
    }
  }

  void PassOn(SignalQueue::Signal signal) {
    if (stop_signal_ == 0) {
      stop_signal_ = signal.number;
      stop_time_ = Now();
    } else if (signal.number == SIGINT && Now() - stop_time_ > kLeastBetweenInterrupts) {
      PrintNote("interrupted again: killing the workers.");
      deadline_ = 0;
    }
    if (signal.from_terminal) return;
    for (Process& worker : workers_) worker.Signal(signal.number);
  }

  int Outcome() const {
    const auto exited_with = [](int status) { return [=](const Process& one) { return one.exit_status() == status; }; };
    if (std::ranges::all_of(workers_, exited_with(0))) return 0;
    if (stop_signal_ != 0) return 128 + stop_signal_;
    for (const Process& worker : workers_) {
      if (StopSignal(worker) != 0) return 128 + StopSignal(worker);
    }
    return std::ranges::any_of(workers_, exited_with(kExitDoNotRestart)) ? kExitDoNotRestart : 1;
  }

  SignalQueue& signals_;
  const int first_rank_;
  std::vector<Process> workers_;
  double deadline_ = INFINITY;  // For killing those that are left.
  int stop_signal_ = 0;
  double stop_time_ = 0;
};

comm::LaunchEnvironment NodeEnvironment(const LaunchPlan& plan, int restarts) {
  const Cluster& cluster = plan.cluster;
  return {.rank = cluster.node_rank * plan.processes,
          .size = cluster.nnodes * plan.processes,
          .node_rank = cluster.node_rank,
          .one_host = cluster.nnodes == 1,
          .job_id = cluster.nnodes == 1 ? comm::NewJobId() : "",
          .master_addr = cluster.master_addr,
          .master_port = cluster.master_port,
          .restarts = restarts};
}

absl::StatusOr<int> Attempt(const LaunchPlan& plan, const std::string& program, int restarts) {
  const comm::LaunchEnvironment node = NodeEnvironment(plan, restarts);
  std::unique_ptr<MpiSession> mpi;
  // Also for one process: by itself it would start a runtime of its own, which listens on all interfaces.
  if (!plan.mpirun.empty()) {
    ASSIGN_OR_RETURN(mpi, MpiSession::Start({plan.mpirun, plan.cluster, plan.processes, restarts, plan.job_options}));
  }
  ASSIGN_OR_RETURN(Pipe pipe, Pipe::Open(O_NONBLOCK));
  SignalQueue signals(std::move(pipe));
  std::optional<Crew> crew(std::in_place, signals, node.rank);
  fflush(nullptr);
  for (int local_rank = 0; local_rank < plan.processes; ++local_rank) {
    comm::LaunchEnvironment place = node;
    place.rank += local_rank;
    place.local_rank = local_rank;
    // Merging keeps what is already there.
    comm::Variables variables = comm::ToVariables(place);
    variables.merge(comm::Variables(plan.variables));
    if (mpi) variables.merge(comm::Variables(mpi->variables(local_rank)));
    variables.merge(comm::ProcessVariables());
    const auto& argv = restarts > 0 && !plan.restart_argv.empty() ? plan.restart_argv : plan.argv;
    ASSIGN_OR_RETURN(Process worker, Process::Start({program, argv, variables}));
    crew->Add(std::move(worker));
  }
  const int status = crew->Supervise();
  // Clears up while further signals are still caught.
  crew.reset();
  mpi.reset();
  if (status != 1 || restarts == plan.cluster.max_restarts) return status;
  // Gives other nodes time to notice, and a signal that came with the failure time to arrive.
  for (const double until = Now() + kPauseBeforeRestart; Now() < until;) {
    if (const auto signal = signals.Wait(0.05)) return 128 + signal->number;
  }
  return status;
}

}  // namespace

absl::StatusOr<int> LaunchWorkers(const LaunchPlan& plan) {
  const std::string program = ProgramPath();
  for (int restarts = 0;; ++restarts) {
    absl::StatusOr<int> status = Attempt(plan, program, restarts);
    const bool worth_retrying = status.ok() ? *status == 1 : absl::IsUnavailable(status.status());
    if (!worth_retrying || restarts == plan.cluster.max_restarts) return status;
    if (!status.ok()) PrintError(status.status().message());
    PrintNote(absl::StrCat("restarting the workers (restart ", restarts + 1, " of ", plan.cluster.max_restarts, ")."));
  }
}

}  // namespace lockstep::tools
