#include "tools/cli/launcher/elastic/crew.h"

#include <algorithm>

#include "base/status.h"
#include "base/text.h"

namespace lockstep::tools {

using Event = comm::Report::Event;

absl::StatusOr<Crew::Outcome> Crew::Run() {
  ASSIGN_OR_RETURN(
      attempt_,
      Attempt::Open(plan_, node_, {.excuses = std::bind_front(&Crew::Excuses, this), .tend = [this] { Tend(); }}));
  comm::LaunchEnvironment place = node_;
  for (int index = 0; const int local_rank : resources_.local_ranks) {
    RETURN_IF_ERROR(Start(place, local_rank, index++));
    if (!place.joining) ++place.rank;
  }
  outcome_.status = attempt_->Supervise();
  // Those that the run went on without are all that a node may have had.
  if (last_status_ && !outcome_.signalled && outcome_.status == 1) outcome_.status = *last_status_;
  outcome_.outage &= !other_failure_;
  if (outcome_.status == 0 || outcome_.signalled || !over_) return outcome_;
  if (const int signal = attempt_->Pause(); signal != 0) return Outcome{.status = 128 + signal, .signalled = true};
  return outcome_;
}

absl::Status Crew::Start(comm::LaunchEnvironment place, int local_rank, int index) {
  // For `lockstep join`, rank 0 knows which are free.
  if (!plan_.joined_run) place.local_rank = local_rank;
  workers_[local_rank] = {.first = place.rank == 0, .newcomer = place.joining};
  return attempt_->Start(place, index);
}

void Crew::Rejoin(int local_rank) {
  comm::LaunchEnvironment place = node_;
  place.rank = 1;
  place.size = 2;
  place.joining = true;
  if (const absl::Status started = Start(place, local_rank, 0); !started.ok()) PrintWarning(started.message());
}

void Crew::TakeReports() {
  outcome_.signalled = attempt_->supervisor().stop_signal() != 0;
  for (const auto& [event, text, code, local_rank] : attempt_->door().Take()) {
    if (!workers_.contains(local_rank)) continue;
    Worker& worker = workers_[local_rank];
    if (event == Event::kMet && !text.empty()) {
      worker.met = true;
      resources_.address = text;
    }
    outcome_.saved |= event == Event::kCheckpoint;
    worker.withdrew |= event == Event::kWithdrew;
    worker.job_ended |= event == Event::kEnded;
    if (event == Event::kFailed) worker.failure = code;
    // Rank 0 may be too frozen to end.
    if (event == Event::kFailed && code == absl::StatusCode::kUnavailable && leads() && worker.met) {
      outcome_.outage = true;
      attempt_->supervisor().ExpectTheEnd();
    }
  }
}

void Crew::Tend() {
  TakeReports();
  over_ |= is_moot_(
      std::ranges::any_of(workers_, [](const auto& entry) { return entry.second.met && !entry.second.failure; }));
  if (!over_ && !finished_) return;
  const auto now = std::chrono::steady_clock::now();
  if (!ending_since_) ending_since_ = now;
  std::erase_if(workers_, [&](const auto& entry) {
    const Worker& worker = entry.second;
    // One would look for the job until its time-out, and the other has been dropped and is still frozen.
    const bool useless = worker.met
                             ? !worker.job_ended && !worker.failure && now - *ending_since_ > plan_.job_options.timeout
                             : worker.newcomer;
    if (useless) attempt_->supervisor().Dismiss(entry.first);
    return useless;
  });
}

bool Crew::ShouldRejoin(const Worker& worker, const Process& process) const {
  if (worker.failure == absl::StatusCode::kCancelled) return true;
  if (leads()) return false;
  // Rank 0 may be back soon, or another node may take over. One that has looked for it in vain stays away.
  if (worker.failure == absl::StatusCode::kUnavailable)
    return worker.met || std::chrono::steady_clock::now() - worker.started < plan_.job_options.timeout;
  return !worker.withdrew && !node_.one_host && StopSignalOf(process) == SIGTERM;
}

bool Crew::Excuses(int local_rank, const Process& process) {
  TakeReports();
  const Worker worker = workers_.extract(local_rank).mapped();
  finished_ |= process.exit_status() == 0;
  if (process.exit_status() == 0) return false;
  const bool stopped = StopSignalOf(process) != 0;
  // A program that fails after its job has ended has failed all the same.
  if (worker.job_ended && !stopped && process.exit_status()) return false;
  const bool casualty = !worker.withdrew && !worker.failure && !stopped && (worker.met || process.fatal_signal());
  const bool expelled = worker.withdrew && !stopped;
  const bool replaced = casualty && resources_.restarts > 0;
  resources_.restarts -= replaced ? 1 : 0;
  outcome_.expelled |= expelled;
  if (worker.withdrew || (casualty && !replaced)) resources_.local_ranks.erase(local_rank);

  if (live() && !worker.first && (worker.newcomer || worker.met || !leads())) {
    const bool wanted = !over_ && !finished_ && !outcome_.signalled;
    if (wanted && (replaced || ShouldRejoin(worker, process))) {
      if (replaced) PrintNote(absl::StrCat("replacing it, with ", Counted(resources_.restarts, "restart"), " left."));
      Rejoin(local_rank);
    }
    if (!leads())
      last_status_ = stopped                                      ? 128 + StopSignalOf(process)
                     : process.exit_status() == kExitDoNotRestart ? kExitDoNotRestart
                                                                  : 1;
    return true;
  }
  over_ = true;
  const bool lost_others = worker.failure == absl::StatusCode::kUnavailable;
  outcome_.outage |= casualty || expelled || lost_others;
  other_failure_ |= worker.failure && !lost_others;
  outcome_.would_recur |= worker.failure && !comm::MayPass(*worker.failure);
  return false;
}

}  // namespace lockstep::tools
