#include "tools/cli/launcher/supervisor.h"

#include <algorithm>
#include <chrono>
#include <cstring>

#include "absl/strings/str_cat.h"
#include "base/text.h"
#include "comm/control/network.h"

namespace lockstep::tools {
namespace {

// Seconds from a worker's failure to the killing of the others. Past their grace they end by themselves, with the
// cause.
constexpr double kBeyondGrace = 5;
constexpr double kAfterEarlyFailure = 8;
constexpr double kAfterRecordKeeper = 1.5;
// One Ctrl-C can arrive twice, as `timeout` and `bazel run` signal both a process and its group.
constexpr double kLeastBetweenInterrupts = 0.25;

double Now() { return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count(); }

// The signal on which a worker stopped, tidily or not, or 0.
int StopSignal(const Process& worker) {
  for (const int number : kStopSignals) {
    if (worker.exit_status() == 128 + number || worker.fatal_signal() == number) return number;
  }
  return 0;
}

}  // namespace

int Supervisor::Supervise() {
  std::vector<bool> seen(workers_.size());
  comm::AwakeClock clock(options_.timing);
  for (double last_active = 0; Now() < deadline_;) {
    bool any_running = false;
    bool any_active = false;
    for (int i = 0; i < std::ssize(workers_); ++i) {
      if (workers_[i].Running()) {
        any_running = true;
        any_active |= !workers_[i].suspended();
      } else if (!seen[i]) {
        seen[i] = true;
        NoteExit(i);
      }
    }
    const double now = clock.Now();
    if (any_active) last_active = now;
    // Workers watch each other, but when all are suspended only this process is left to.
    if (!any_running || (!any_active && deadline_ != INFINITY) || now - last_active > options_.timing.patience()) break;
    if (const auto signal = signals_.Wait(options_.timing.tick())) PassOn(*signal);
  }
  if (stop_signal_ == 0) NameSurvivors();
  return Outcome();
}

std::string Supervisor::Name(int index) const {
  return absl::StrCat("rank ", options_.first_rank + index, " on ", comm::HostName(), " (process ",
                      workers_[index].pid(), ")");
}

void Supervisor::NoteExit(int index) {
  const Process& worker = workers_[index];
  if (const std::optional<int> number = worker.fatal_signal(); number && stop_signal_ == 0) {
    PrintNote(absl::StrCat(Name(index), " was ended by signal ", *number, " (", strsignal(*number), ")."));
  }
  if (worker.exit_status() != 0 && deadline_ == INFINITY) {
    const bool met = options_.have_met();
    deadline_ = Now() + (met ? options_.grace + kBeyondGrace : kAfterEarlyFailure);
    if (!met) options_.on_early_failure(index);
  }
  if (options_.first_keeps_records && deadline_ != INFINITY && workers_[0].exit_status() && StopSignal(worker) == 0) {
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
  for (Process& worker : workers_) worker.Signal(signal.number);
}

void Supervisor::NameSurvivors() {
  for (int i = 0; i < std::ssize(workers_); ++i) {
    if (!workers_[i].Running()) continue;
    if (!workers_[i].suspended()) {
      if (!options_.first_keeps_records)
        PrintNote(Name(i) + " has not ended in time, and is killed. --grace allows more.");
    } else if (deadline_ != INFINITY) {
      PrintNote(Name(i) + " is suspended, and is killed.");
    } else {
      // With no worker left to say so, this is the cause.
      return PrintError(absl::StrCat(Name(i), " and all other workers of this node have been suspended for ",
                                     std::round(options_.timing.patience()), " s, and are killed.\n",
                                     "To pause a run, suspend its launcher too, or raise --timeout."));
    }
  }
}

int Supervisor::Outcome() const {
  const auto exited_with = [](int status) { return [=](const Process& one) { return one.exit_status() == status; }; };
  if (std::ranges::all_of(workers_, exited_with(0))) return 0;
  if (stop_signal_ != 0) return 128 + stop_signal_;
  for (const Process& worker : workers_) {
    if (StopSignal(worker) != 0) return 128 + StopSignal(worker);
  }
  return std::ranges::any_of(workers_, exited_with(kExitDoNotRestart)) ? kExitDoNotRestart : 1;
}

}  // namespace lockstep::tools
