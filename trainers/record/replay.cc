#include "trainers/record/replay.h"

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <cstdlib>

#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_split.h"
#include "base/files.h"
#include "base/sha256.h"
#include "base/status.h"
#include "base/text.h"
#include "trainers/record/run_folder.h"

namespace lockstep::trainers {
namespace {

// What a program keeps may hold addresses or times, and the other replicas' buffers depend on the strategy.
bool IsCompared(const std::string& tensor) {
  return tensor.starts_with("model/") || tensor.starts_with("optimizer/") || tensor.starts_with("replica/0/");
}

std::string StepsText(int64_t first, int64_t last) {
  return first == last ? absl::StrCat("step ", first) : absl::StrCat("steps ", first, " to ", last);
}

}  // namespace

absl::StatusOr<std::unique_ptr<Replay>> Replay::Open(const std::filesystem::path& run, std::string_view steps) {
  auto replay = std::make_unique<Replay>();
  replay->run_ = run;
  ASSIGN_OR_RETURN(replay->summary_, ReadSummary(run));
  if (!replay->summary_.repeats()) {
    return Invalid(run.string(), " does not promise the same bits twice.\n", WhyNoPromise(replay->summary_));
  }
  ASSIGN_OR_RETURN(replay->losses_, ReadLossesByStep(run));
  replay->checkpoints_ = CheckpointsByStep(run);
  RETURN_IF_ERROR(replay->ChooseSteps(steps));
  if (!replay->to_the_end_) return replay;
  ASSIGN_OR_RETURN(const std::string digest, models::DigestOfWeightFiles(run / kWeightsFile));
  if (digest == replay->summary_.weights_sha256) return replay;
  return Invalid((run / kWeightsFile).string(), " is damaged or was replaced: its sha256 is not the one in ",
                 kSummaryFile, ".");
}

absl::StatusOr<std::unique_ptr<Replay>> Replay::FromVariables() {
  const char *run = std::getenv(kReplayRunVariable), *steps = std::getenv(kReplayStepsVariable),
             *verdict = std::getenv(kVerdictVariable);
  if (run == nullptr) return nullptr;
  if (verdict == nullptr) return Invalid(kReplayRunVariable, " is for `lockstep verify` to set.\nUnset it.");
  ASSIGN_OR_RETURN(std::unique_ptr<Replay> replay, Open(run, steps != nullptr ? steps : ""));
  replay->verdict_file_ = verdict;
  return replay;
}

absl::Status Replay::ChooseSteps(std::string_view steps) {
  if (losses_.empty()) return Invalid(run_.string(), " has logged no step.");
  const int64_t logged = losses_.rbegin()->first;
  const std::vector<std::string_view> ends = absl::StrSplit(steps, ':');
  int64_t first = 1;
  last_ = logged;
  if (ends.size() > 2 || (!ends.front().empty() && !absl::SimpleAtoi(ends.front(), &first)) ||
      (!ends.back().empty() && !absl::SimpleAtoi(ends.back(), &last_)) || first < 1 || first > last_ || last_ > logged)
    return Invalid("--steps must be FIRST:LAST within the run's ", StepsText(1, logged), ", not '", steps, "'.");
  to_the_end_ = last_ == logged && summary_.status == "finished";
  const auto later = checkpoints_.lower_bound(first);
  steps_done_ = start_ = later == checkpoints_.begin() ? 0 : std::prev(later)->first;
  for (int64_t step = first; step <= last_; ++step) {
    if (!losses_.contains(step))
      return Invalid((run_ / kStepsFile).string(), " lacks step ", step, ".\nChoose other steps with --steps.");
  }
  return absl::OkStatus();
}

absl::StatusOr<Checkpoint> Replay::ReadCheckpoint(int64_t step) const {
  const std::filesystem::path& file = checkpoints_.at(step);
  ASSIGN_OR_RETURN(Checkpoint checkpoint, ReadCheckpointFile(run_, file));
  if (checkpoint.run_id == summary_.run_id && checkpoint.progress.steps_done == step) return checkpoint;
  return Invalid(file.string(), " is a checkpoint of another run or step.");
}

absl::StatusOr<std::optional<Checkpoint>> Replay::ReadStart() const {
  if (start_ == 0) return std::nullopt;
  return ReadCheckpoint(start_);
}

absl::Status Replay::Begin(const Summary& now, const std::optional<ProgressDisplay>& display) {
  for (const auto& [key, then] : ConditionsOf(summary_, now)) {
    const std::string here = now.environment.contains(key) ? now.environment.at(key) : "unknown";
    if (here != then)
      return Invalid("the run had ", key, " ", then, ", and this has ", here, ", which may round differently.");
  }
  if (!summary_.tied_strategy.empty() && now.strategy != summary_.tied_strategy)
    return Invalid("the run's bits depend on its strategy, ", summary_.tied_strategy, ".");
  if (!now.replayable) return Invalid("the ranks of this replay have different kinds of device.");
  if (start_ == 0 && !summary_.init_sha256.empty() && now.init_sha256 != summary_.init_sha256)
    return Invalid(
        "the replay starts from other weights than the run did.\nSeed them, or use --steps after a checkpoint.");
  absl::PrintF("replaying %s of %s\n", StepsText(start_ + 1, last_), run_.string());
  fflush(stdout);
  display_ = display;
  return absl::OkStatus();
}

std::set<int64_t> Replay::stops() const {
  std::set<int64_t> steps = {last_};
  for (const auto& [step, file] : checkpoints_) steps.insert(step);
  return steps;
}

absl::Status Replay::AddSteps(const Progress& progress, std::span<const StepRecord> steps) {
  if (settled_) return absl::OkStatus();
  if (display_) display_->ShowSteps(progress, steps);
  for (const StepRecord& step : steps) {
    if (++steps_done_ > last_)
      return Invalid("the replay goes on after step ", last_, ", where the run ended.\nGive it the run's length.");
    const auto logged = losses_.find(steps_done_);
    if (logged == losses_.end()) continue;  // Before the steps that were asked for.
    // The log doesn't tell NaN from infinity, and either ended the run.
    const bool diverged = !std::isfinite(step.loss);
    if (diverged ? std::isfinite(logged->second) : step.loss != logged->second) {
      difference_ = absl::StrCat("step ", steps_done_, " had the loss ", ExactText(logged->second), ", and gives ",
                                 ExactText(step.loss), ".");
    }
    settled_ = diverged || !difference_.empty();
    if (settled_) break;
  }
  return absl::OkStatus();
}

absl::Status Replay::CheckState(const Progress& progress, const std::map<std::string, std::string>& digests) {
  const int64_t step = progress.steps_done;
  settled_ = step >= last_ && !to_the_end_;
  // A run that is still going deletes its older ones.
  if (std::error_code ignored; !checkpoints_.contains(step) || !std::filesystem::exists(checkpoints_[step], ignored))
    return absl::OkStatus();
  ASSIGN_OR_RETURN(const Checkpoint stored, ReadCheckpoint(step));
  for (const models::StoredTensor& then : stored.tensors) {
    const auto now = digests.find(then.name);
    if (!IsCompared(then.name) || (now != digests.end() && now->second == Sha256Of(then.bytes))) continue;
    difference_ = absl::StrCat("the checkpoint after step ", step, " has other values in ", then.name,
                               ", though the losses agree up to there.");
    settled_ = true;
    return absl::OkStatus();
  }
  ++checkpoints_compared_;
  return absl::OkStatus();
}

std::string Replay::Verdict(const models::WeightStream& weights) const {
  const std::string origin = start_ == 0 ? "the first weights" : absl::StrCat("the checkpoint after step ", start_);
  if (!difference_.empty()) return absl::StrCat(kDiffers, difference_, " The replay started from ", origin, ".");
  if (steps_done_ < last_) {
    return absl::StrCat(kCantVerify, "the replay ended after step ", steps_done_, ", and the run has ", last_,
                        ".\nGive it the run's length.");
  }
  if (to_the_end_ && models::DigestOf(weights) != summary_.weights_sha256)
    return absl::StrCat(kDiffers, "the final weights are others, though the losses agree up to the last step, ", last_,
                        ".");
  return absl::StrCat(kVerified, StepsText(start_ + 1, last_), ", from ", origin, ", with ",
                      Counted(checkpoints_compared_, "checkpoint"), to_the_end_ ? " and the final weights." : ".");
}

absl::Status Replay::Finish(const models::WeightStream& weights, const Figures& /*figures*/) {
  return Write(Verdict(weights));
}

void Replay::Fail(const absl::Status& error) { Write(absl::StrCat(kCantVerify, error.message())).IgnoreError(); }

absl::Status Replay::Write(const std::string& verdict) const {
  if (display_) display_->Clear();
  return WriteFileAtomically(verdict_file_, verdict);
}

}  // namespace lockstep::trainers
