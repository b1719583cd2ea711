#include "trainers/session/session.h"

#include <algorithm>
#include <cmath>

#include "base/status.h"
#include "trainers/checkpoint/state.h"
#include "trainers/record/recorder.h"

namespace lockstep::trainers {

absl::Status Session::Begin(const Config& config, Engine& engine, const Start& start, LoopOptions options) {
  config_ = &config;
  engine_ = &engine;
  restore_other_state_ = options.restore_other_state;
  const Progress stored = start.restored.value_or(origin_.checkpoint ? origin_.checkpoint->progress : Progress());
  if (start.restored) origin_.checkpoint.reset();
  const bool rehearses = origin_.before_last_step && !IsPastTheEnd(stored, config);
  if (rehearses) after_last_step_ = std::exchange(origin_.checkpoint, std::move(origin_.before_last_step));
  ASSIGN_OR_RETURN(const std::string told, group_.job().BroadcastState(rehearses ? "yes" : ""));
  if (!told.empty()) rehearsal_ = Rehearsal::kLastStep;
  ASSIGN_OR_RETURN(const Progress progress, RestoreState(std::exchange(origin_.checkpoint, {}), config, engine,
                                                         group_.job(), restore_other_state_));
  if (!start.restored) signals_ = std::make_unique<StopSignals>();
  RETURN_IF_ERROR(group_.OnFirst([&] { return OpenRecord(start, stored, options.plan.steps()); }));
  loop_.emplace(config, engine, group_, journal(), start.restored.value_or(progress), std::move(options));
  if (!summary_.replayable) loop_->SkipSelfTest();
  if (!early_disclaimer_.empty()) loop_->Disclaim(early_disclaimer_);
  return absl::OkStatus();
}

absl::Status Session::OpenRecord(const Start& start, const Progress& progress, int64_t steps_per_epoch) {
  std::optional<ProgressDisplay> display;
  if (!start.restored && (!start.quiet || origin_.replay)) display.emplace(*config_, steps_per_epoch);
  if (origin_.replay) return origin_.replay->Begin(summary_, display);
  const bool resumed = origin_.earlier.has_value();
  if (!resumed) {
    ASSIGN_OR_RETURN(origin_.folder, RunFolder::Create(start.out, config_->name));
  }
  summary_.startup_seconds = std::chrono::duration<double>(std::chrono::system_clock::now() - start.since).count();
  const std::filesystem::path path = origin_.folder->path();
  const auto begin = [=, this, restarted = resumed && start.restarted](Recorder& recorder) {
    return recorder.Begin(*config_, progress, display, restarted);
  };
  proof_ = std::make_unique<ResumeProof>(std::make_unique<Recorder>(std::move(origin_.folder), summary_, start.quiet),
                                         path, progress.steps_done, std::move(origin_.evidence), begin);
  RETURN_IF_ERROR(proof_->Start());
  proof_->recorder().Announce(progress.steps_done, resumed);
  return absl::OkStatus();
}

void Session::Disclaim(const std::string& why) {
  if (loop_) return loop_->Disclaim(why);
  if (early_disclaimer_.empty()) early_disclaimer_ = why;
}

absl::Status Session::EndLastStep(std::optional<double> loss) {
  RETURN_IF_ERROR(engine_->Settle());
  const uint32_t rehearsed = ChecksumOfParameters(*engine_);
  ASSIGN_OR_RETURN(const Progress progress, RestoreState(std::exchange(after_last_step_, {}), *config_, *engine_,
                                                         group_.job(), restore_other_state_));
  loop_->EndRehearsal(progress);
  rehearsal_ = Rehearsal::kNone;
  ASSIGN_OR_RETURN(const std::vector<std::string> verdicts,
                   group_.job().Gather(rehearsed == ChecksumOfParameters(*engine_) ? "" : "differs"));
  return group_.job().Agree(proof_ && loss ? proof_->CheckLastStep(*loss, std::ranges::count(verdicts, "differs") == 0)
                                           : absl::OkStatus());
}

absl::StatusOr<bool> Session::BeginNextStep() {
  if (group_.job().withdrawn() || loop_->HasTakenAllSteps()) return false;
  std::string wanted;
  RETURN_IF_ERROR(loop_->Persist([&] {
    ASSIGN_OR_RETURN(wanted, group_.job().BroadcastState(proof_ && proof_->wants_next_step() ? "yes" : ""));
    return absl::OkStatus();
  }));
  if (wanted.empty()) return false;
  buffers_before_next_step_ = engine_->FirstBuffers().unsqueeze(0).clone();
  loop_->BeginRehearsal();
  rehearsal_ = Rehearsal::kNextStep;
  return true;
}

absl::Status Session::EndNextStep(double loss, double learning_rate) {
  engine_->SetBuffers(buffers_before_next_step_);
  if (!proof_ || !std::isfinite(loss)) return absl::OkStatus();
  return proof_->recorder().AddNextStep({{"step", loop_->steps_done() + 1}, {"loss", loss}, {"lr", learning_rate}});
}

absl::Status Session::Abandon() {
  if (loop_ && !group_.job().joining()) RETURN_IF_ERROR(loop_->AwaitCheckpoint());
  const bool is_open = journal() != nullptr && rehearsal_ != Rehearsal::kNextStep;
  absl::Status status = is_open ? journal()->Interrupt() : absl::OkStatus();
  Close();
  return status;
}

void Session::Fail(const absl::Status& error) {
  if (journal() != nullptr) journal()->Fail(error);
  Close();
}

void Session::Close() {
  if (loop_) loop_->GiveUpCheckpoint();
  origin_ = {};
  proof_.reset();
  signals_.reset();
}

}  // namespace lockstep::trainers
