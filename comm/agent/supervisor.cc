#include "comm/agent/supervisor.h"

#include <algorithm>
#include <chrono>
#include <cstring>

#include "absl/strings/str_cat.h"
#include "base/text.h"
#include "comm/control/awake_clock.h"
#include "comm/wire/network.h"

namespace lockstep::comm {
namespace {

// Seconds from a worker's failure to the killing of the others. Past their grace they end by themselves, with the
// cause.
constexpr double kBeyondGrace = 5;
constexpr double kAfterEarlyFailure = 8;
constexpr double kAfterRecordKeeper = 1.5;
// One Ctrl-C can arrive twice, as `timeout` and `bazel run` signal both a process and its group.
constexpr double kLeastBetweenInterrupts = 0.25;

}  // namespace

double Now() { return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count(); }

int StopSignalOf(const Process& worker) {
  for (const int number : kStopSignals) {
    if (worker.exit_status() == 128 + number || worker.fatal_signal() == number) return number;
  }
  return 0;
}

int Supervisor::Supervise() {
  AwakeClock clock(options_.timing);
  for (double last_active = 0; Now() < deadline_;) {
    const double now = clock.Now();
    options_.on_tick();
    for (Worker& worker : workers_) Watch(worker, now);
    workers_.remove_if([](const Worker& worker) { return worker.forgotten; });
    bool any_running = false;
    for (const Worker& worker : workers_) {
      any_running |= !worker.exit_noted;
      last_active = std::max(last_active, worker.last_active);
    }
    // Workers watch each other, but when all are suspended only this process is left to.
    const bool given_up = !options_.elastic && now - last_active > options_.timing.patience();
    if (!any_running || (last_active < now && deadline_ != INFINITY) || given_up) break;
    if (const auto signal = signals_.Wait(options_.timing.tick())) PassOn(*signal);
  }
  if (stop_signal_ == 0) NameSurvivors();
  return Outcome();
}

void Supervisor::Watch(Worker& worker, double now) {
  if (worker.forgotten || worker.exit_noted) return;
  if (!worker.process.Running()) return NoteExit(worker);
  if (!worker.process.suspended() || worker.last_active == 0) worker.last_active = now;
  // An elastic run has dropped it by now, and it would keep its GPU.
  if (options_.elastic && now - worker.last_active > options_.timing.timeout) {
    PrintNote(absl::StrCat(Name(worker), " has been suspended for ", options_.timing.timeout, " s, and is killed."));
    worker.process.Signal(SIGKILL);
    worker.last_active = now;
  }
}

void Supervisor::Dismiss(int local_rank) {
  for (Worker& worker : workers_) worker.forgotten |= worker.local_rank == local_rank;
}

void Supervisor::ExpectTheEnd() { deadline_ = std::min(deadline_, Now() + options_.grace + kBeyondGrace); }

std::string Supervisor::Name(const Worker& worker) const {
  // An elastic run's ranks change.
  const std::string rank = options_.elastic ? absl::StrCat("local rank ", worker.local_rank)
                                            : absl::StrCat("rank ", options_.first_rank + worker.local_rank);
  return absl::StrCat(rank, " on ", HostName(), " (process ", worker.process.pid(), ")");
}

void Supervisor::NoteExit(Worker& worker) {
  const Process& process = worker.process;
  worker.exit_noted = true;
  if (const std::optional<int> number = process.fatal_signal(); number && stop_signal_ == 0) {
    PrintNote(absl::StrCat(Name(worker), " was ended by signal ", *number, " (", strsignal(*number), ")."));
  }
  worker.forgotten = !options_.on_exit(worker.local_rank, process);
  if (worker.forgotten) return;
  if (process.exit_status() != 0 && deadline_ == INFINITY) {
    const bool met = options_.have_met();
    deadline_ = Now() + (met ? options_.grace + kBeyondGrace : kAfterEarlyFailure);
    if (!met) options_.on_early_failure(worker.local_rank);
  }
  if (options_.first_keeps_records && deadline_ != INFINITY && workers_.front().process.exit_status() &&
      StopSignalOf(process) == 0) {
    deadline_ = std::min(deadline_, Now() + kAfterRecordKeeper);
  }
}

void Supervisor::PassOn(SignalQueue::Signal signal) {
  if (stop_signal_ == 0) {
    stop_signal_ = signal.number;
    stop_time_ = Now();
  } else if (signal.number == SIGINT && Now() - stop_time_ > kLeastBetweenInterrupts) {
    PrintNote("interrupted again: killing the workers.");
    deadline_ = 0;
  }
  if (signal.from_terminal) return;
  for (Worker& worker : workers_) worker.process.Signal(signal.number);
}

void Supervisor::NameSurvivors() {
  for (Worker& worker : workers_) {
    if (!worker.process.Running()) continue;
    if (!worker.process.suspended()) {
      if (!options_.first_keeps_records)
        PrintNote(Name(worker) + " has not ended in time, and is killed. --grace allows more.");
    } else if (deadline_ != INFINITY) {
      PrintNote(Name(worker) + " is suspended, and is killed.");
    } else {
      // With no worker left to say so, this is the cause.
      return PrintError(absl::StrCat(Name(worker), " and all other workers of this node have been suspended for ",
                                     std::round(options_.timing.patience()), " s, and are killed.\n",
                                     "To pause a run, suspend its launcher too, or raise --timeout."));
    }
  }
}

int Supervisor::Outcome() const {
  const auto exited_with = [](int status) {
    return [=](const Worker& one) { return one.process.exit_status() == status; };
  };
  if (!workers_.empty() && std::ranges::all_of(workers_, exited_with(0))) return 0;
  if (stop_signal_ != 0) return 128 + stop_signal_;
  for (const Worker& worker : workers_) {
    if (StopSignalOf(worker.process) != 0) return 128 + StopSignalOf(worker.process);
  }
  return std::ranges::any_of(workers_, exited_with(kExitDoNotRestart)) ? kExitDoNotRestart : 1;
}

}  // namespace lockstep::comm
