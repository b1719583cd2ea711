#include "comm/membership/worker_group.h"

#include <algorithm>
#include <csignal>

namespace lockstep::comm {

using Event = Report::Event;

void WorkerGroup::OnStart(int local_rank, Role role, double now) {
  workers_.insert_or_assign(local_rank, Worker{role, now});
}

bool WorkerGroup::OnReport(const Report& report) {
  any_has_met_ |= report.event == Event::kMet;
  if (!workers_.contains(report.local_rank)) return false;
  Worker& worker = workers_.at(report.local_rank);
  if (report.event == Event::kCheckpoint) {
    outcome_.saved = true;
  } else if (report.event != Event::kMet) {
    worker.last_word = report;
  } else if (!report.address.empty()) {
    worker.was_admitted = true;
    worker.last_word.reset();
    resources_.address = report.address;
  }
  const bool lost = report.code == absl::StatusCode::kUnavailable && options_.leads && worker.was_admitted;
  if (lost) fatal_causes_.insert(Cause::kLostJob);
  return lost;
}

WorkerGroup::Cause WorkerGroup::CauseOf(const Worker& worker, Exit exit) {
  if (exit.status == 0) return Cause::kFinished;
  const std::optional<Report>& word = worker.last_word;
  // An expelled worker exits by itself. A scheduler's SIGKILL may catch one that is leaving on its SIGTERM.
  if (word && word->event == Event::kWithdrew)
    return exit.status && exit.stop_signal == 0 ? Cause::kExpelled : Cause::kLeft;
  if (word && word->event == Event::kFailed) {
    return word->code == absl::StatusCode::kCancelled     ? Cause::kDropped
           : word->code == absl::StatusCode::kUnavailable ? Cause::kLostJob
                                                          : Cause::kJobFailed;
  }
  if (exit.stop_signal != 0) return Cause::kStopped;
  if (!exit.status) return Cause::kCrashed;
  return word ? Cause::kFailedAfterJob : worker.was_admitted ? Cause::kCrashed : Cause::kNeverCame;
}

// If the job can't do without the worker after all, the others will report the membership's verdict.
bool WorkerGroup::JobOutlives(const Worker& worker) const {
  const bool is_awaited = worker.role == Role::kFounder && !worker.was_admitted && options_.leads;
  return options_.elasticity == Elasticity::kLive && worker.role != Role::kLeader && !is_awaited;
}

bool WorkerGroup::WantsToRejoin(const Worker& worker, Cause cause, Exit exit, double now) const {
  if (cause == Cause::kDropped) return true;
  if (options_.leads) return false;
  // Rank 0 may be back soon, or another node may take over. A worker that has looked for it in vain stays away.
  if (cause == Cause::kLostJob) return worker.was_admitted || now - worker.started < options_.timeout;
  return cause != Cause::kLeft && !options_.one_host && exit.stop_signal == SIGTERM;
}

WorkerGroup::Action WorkerGroup::OnExit(int local_rank, Exit exit, double now) {
  const Worker worker = workers_.extract(local_rank).mapped();
  const Cause cause = CauseOf(worker, exit);
  if (cause == Cause::kFinished) state_ = std::max(state_, State::kFinishing);
  if (cause == Cause::kFinished || cause == Cause::kFailedAfterJob) return Action::kCount;
  if (options_.elasticity == Elasticity::kNone) return state_ = State::kEnding, Action::kCount;

  const bool replaced = cause == Cause::kCrashed && resources_.restarts > 0;
  if (replaced) {
    --resources_.restarts;
  } else if (cause == Cause::kCrashed || cause == Cause::kLeft || cause == Cause::kExpelled) {
    resources_.local_ranks.erase(local_rank);
  }
  outcome_.expelled |= cause == Cause::kExpelled;
  if (!JobOutlives(worker)) {
    state_ = State::kEnding;
    fatal_causes_.insert(cause);
    outcome_.would_recur |= cause == Cause::kJobFailed && !MayPass(worker.last_word->code);
    return Action::kCount;
  }
  if (!options_.leads)
    forgotten_status_ = exit.stop_signal != 0              ? 128 + exit.stop_signal
                        : exit.status == kExitDoNotRestart ? kExitDoNotRestart
                                                           : 1;
  if (state_ != State::kRunning || outcome_.signalled) return Action::kForget;
  return replaced ? Action::kReplace : WantsToRejoin(worker, cause, exit, now) ? Action::kRejoin : Action::kForget;
}

std::vector<int> WorkerGroup::OnTick(double now) {
  std::vector<int> useless;
  // The workers of a fixed job may go on alone after it for as long as they like.
  if (state_ == State::kRunning || options_.elasticity == Elasticity::kNone) return useless;
  if (!not_running_since_) not_running_since_ = now;
  for (const auto& [local_rank, worker] : workers_) {
    const bool is_frozen = worker.was_admitted && !worker.last_word && now - *not_running_since_ > options_.timeout;
    const bool is_looking = !worker.was_admitted && worker.role == Role::kNewcomer;
    if (is_frozen || is_looking) useless.push_back(local_rank);
  }
  for (const int local_rank : useless) workers_.erase(local_rank);
  return useless;
}

bool WorkerGroup::any_in_job() const {
  return std::ranges::any_of(workers_, [](const auto& entry) {
    const Worker& worker = entry.second;
    return worker.was_admitted && (!worker.last_word || worker.last_word->event != Event::kFailed);
  });
}

Outcome WorkerGroup::Conclude(int status) const {
  Outcome outcome = outcome_;
  // Those that the run went on without are all that a node may have had.
  outcome.status = status == 1 && !outcome.signalled ? forgotten_status_.value_or(1) : status;
  const auto had = [this](Cause cause) { return fatal_causes_.contains(cause); };
  outcome.outage = (had(Cause::kCrashed) || had(Cause::kExpelled) || had(Cause::kLostJob)) && !had(Cause::kJobFailed) &&
                   !had(Cause::kDropped);
  return outcome;
}

}  // namespace lockstep::comm
