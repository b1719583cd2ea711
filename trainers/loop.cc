#include "trainers/loop.h"

#include <algorithm>
#include <cmath>

#include "base/status.h"
#include "base/stop_signals.h"
#include "trainers/checkpoint/state.h"

namespace lockstep::trainers {

absl::StatusOr<std::set<int64_t>> ShareStops(const std::set<int64_t>& stops, comm::Job& job) {
  Packer own;
  for (const int64_t step : stops) own.Add(step);
  ASSIGN_OR_RETURN(const std::string told, job.Broadcast(own.bytes()));
  std::set<int64_t> shared;
  for (Unpacker steps(told); !steps.empty();) shared.insert(steps.Take());
  return shared;
}

Loop::Loop(const Config& config, Engine& engine, Group& group, Journal* journal, const Progress& start,
           LoopOptions options)
    : config_(config),
      engine_(engine),
      group_(group),
      journal_(journal),
      options_(std::move(options)),
      progress_(start) {}

absl::StatusOr<bool> Loop::Next() {
  const int64_t steps = std::ssize(burst_);
  const bool epoch_ends = progress_.epoch_steps + steps == options_.plan.steps();
  const bool due = steps > 0 && CheckpointIsDue(progress_.steps_done + steps);
  if (steps == 0 || steps == burst_length_ || epoch_ends || due) {
    if (steps > 0) RETURN_IF_ERROR(EndBurst());
    if (settled_) return false;
    // A signal leaves no time for an evaluation, so that waits for the resume.
    if (epoch_ends && (signal_ == 0 || !options_.evaluate)) {
      RETURN_IF_ERROR(RecordEpoch());
      RETURN_IF_ERROR(SaveCheckpoint());
    } else if (due || signal_ != 0) {
      RETURN_IF_ERROR(CheckWeights());  // Bad weights must not get into a checkpoint.
      RETURN_IF_ERROR(SaveCheckpoint());
    }
    RETURN_IF_ERROR(AskIfSettled());
    if (settled_ || signal_ != 0 || progress_.epochs_done >= config_.epochs) return false;
    burst_start_ = Clock::now();
  }
  burst_.emplace_back();
  return true;
}

absl::Status Loop::EndEarly(bool step_taken) {
  if (!step_taken) burst_.pop_back();
  if (!burst_.empty()) RETURN_IF_ERROR(EndBurst());
  return progress_.epoch_steps > 0 && !settled_ ? RecordEpoch() : absl::OkStatus();
}

bool Loop::CheckpointIsDue(int64_t steps_done) const {
  if (!options_.replay_stops.empty()) return options_.replay_stops.contains(steps_done);
  return config_.checkpoint_every > 0 && steps_done % config_.checkpoint_every == 0;
}

absl::Status Loop::EndBurst() {
  constexpr double kBurstSeconds = 0.2;
  const auto seconds = [this] { return std::chrono::duration<double>(Clock::now() - burst_start_).count(); };
  RETURN_IF_ERROR(CheckKernelsHadRoom(engine_.device()));
  const std::vector<StepLog> burst = std::exchange(burst_, {});
  Packer own;
  PackSteps(burst, own);
  const double next_length = std::clamp(std::floor(kBurstSeconds * burst.size() / seconds()), 1.0, 4.0 * burst_length_);
  ASSIGN_OR_RETURN(
      const std::vector<std::string> messages,
      group_.job().AllGather(Packer().Add(StopSignals::Received()).Add(next_length).bytes() + own.bytes()));
  std::vector<Unpacker> by_rank(messages.begin(), messages.end());
  for (Unpacker& message : by_rank) {
    signal_ = std::max<int>(signal_, message.Take());
    const int64_t length = message.Take();
    if (&message == by_rank.data()) burst_length_ = length;
  }
  progress_.seconds += seconds();
  progress_.wait_seconds += engine_.TakeWaitSeconds();

  std::vector<StepRecord> steps;
  while (steps.size() < burst.size() && (steps.empty() || std::isfinite(steps.back().loss))) {
    const StepTotals totals = UnpackStep(by_rank);
    steps.push_back({totals.loss(), totals.figures});
    for (const BatchRange& batch : options_.plan.BatchesOf(progress_.epoch_steps))
      progress_.samples += batch.count * config_.replicas;
    progress_.loss_sum += totals.loss_sum;
    progress_.weight_sum += totals.weight_sum;
    ++progress_.epoch_steps;
    ++progress_.steps_done;
  }
  last_figures_ = steps.back().figures;
  if (journal_ != nullptr) RETURN_IF_ERROR(journal_->AddSteps(progress_, steps));
  RETURN_IF_ERROR(AskIfSettled());
  const double loss = steps.back().loss;
  if (std::isfinite(loss) || settled_) return absl::OkStatus();
  return group_.job().Agree(Diverged(std::isnan(loss) ? "the loss became NaN at" : "the loss became infinite at"));
}

absl::Status Loop::AskIfSettled() {
  if (options_.replay_stops.empty()) return absl::OkStatus();
  ASSIGN_OR_RETURN(const std::string told,
                   group_.job().Broadcast(journal_ != nullptr && journal_->settled() ? "yes" : ""));
  settled_ = !told.empty();
  return absl::OkStatus();
}

absl::Status Loop::RecordEpoch() {
  RETURN_IF_ERROR(CheckWeights());
  if (options_.evaluate) {
    ASSIGN_OR_RETURN(last_figures_, options_.evaluate());
    RETURN_IF_ERROR(CheckKernelsHadRoom(engine_.device()));
  }
  if (journal_ != nullptr)
    RETURN_IF_ERROR(journal_->AddEpoch(progress_, options_.learning_rate(position()), last_figures_));
  progress_ = {.epochs_done = progress_.epochs_done + 1, .steps_done = progress_.steps_done};
  return absl::OkStatus();
}

// No loss follows the last step to show what it did.
absl::Status Loop::CheckWeights() {
  comm::Job& job = group_.job();
  RETURN_IF_ERROR(job.Agree(CheckForDrift(engine_, job)));
  const absl::Status finite = CheckFinite(engine_);
  return job.Agree(finite.ok() ? finite : Diverged(absl::StrCat(finite.message(), " by")));
}

absl::Status Loop::SaveCheckpoint() {
  const auto other_state = journal_ != nullptr ? options_.other_state() : std::vector<models::NamedTensor>();
  const auto write = [this](std::vector<models::StoredTensor> tensors) {
    return journal_->AddCheckpoint(progress_, std::move(tensors));
  };
  // The others wait here, and not in a step that is being timed.
  return group_.job().Agree(SaveState(engine_, other_state, group_.job(), write));
}

absl::Status Loop::Diverged(std::string_view what) const {
  return absl::OutOfRangeError(absl::StrCat(what, " step ", progress_.steps_done, " (epoch ", progress_.epochs_done + 1,
                                            ", step ", progress_.epoch_steps, ").\n", options_.advice));
}

}  // namespace lockstep::trainers
