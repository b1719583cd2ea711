#include "trainers/session/resume_proof.h"

#include <cstdlib>

#include "base/status.h"
#include "base/text.h"

namespace lockstep::trainers {

absl::Status RefuseOtherProgram(const std::filesystem::path& run, const std::string& differences) {
  const char* anyway = std::getenv(kResumeAnywayVariable);
  if (anyway != nullptr && std::string_view(anyway) == "1") return absl::OkStatus();
  return Invalid(run.string(), " holds a run of another program or other data, and is left as it is.\n", differences,
                 "\nTo start afresh, give the option `out` another folder. To go on regardless, set ",
                 kResumeAnywayVariable, "=1.");
}

ResumeProof::ResumeProof(std::unique_ptr<Recorder> recorder, std::filesystem::path run, int64_t start,
                         Evidence evidence, std::function<absl::Status(Recorder&)> begin)
    : recorder_(std::move(recorder)),
      run_(std::move(run)),
      start_(start),
      evidence_(std::move(evidence)),
      held_{std::move(begin)} {}

absl::Status ResumeProof::Start() {
  const bool expects = !evidence_.losses.empty() || evidence_.first_pass_loss || evidence_.last_loss ||
                       !evidence_.weights_sha256.empty();
  return expects ? absl::OkStatus() : Accept();
}

absl::Status ResumeProof::Accept() {
  evidence_ = {};
  for (const Write& write : std::exchange(held_, {})) RETURN_IF_ERROR(write(*recorder_));
  return absl::OkStatus();
}

absl::Status ResumeProof::Record(Write write) {
  if (held_.empty()) return write(*recorder_);
  held_.push_back(std::move(write));
  return absl::OkStatus();
}

absl::Status ResumeProof::Differs(const std::string& how) {
  const std::string why = absl::StrCat(
      how, " The program has changed, or has state that no checkpoint holds, such as a counter of its own.");
  RETURN_IF_ERROR(RefuseOtherProgram(run_, why));
  evidence_ = {};
  return Disclaim(why);
}

absl::Status ResumeProof::Compare(const std::string& figure, std::optional<double> then, double now) {
  if (!then || *then == now) return absl::OkStatus();
  return Differs(absl::StrCat(figure, " was ", ExactText(*then), ", and is now ", ExactText(now), "."));
}

absl::Status ResumeProof::CheckLearningRate(double rate) {
  return Compare(absl::StrCat("The learning rate of step ", start_ + 1), std::exchange(evidence_.learning_rate, {}),
                 rate);
}

absl::Status ResumeProof::CheckLastStep(double loss, bool gave_the_checkpoint) {
  RETURN_IF_ERROR(Compare(absl::StrCat("The loss of step ", start_), evidence_.last_loss, loss));
  if (gave_the_checkpoint || !evidence_.same_length) return absl::OkStatus();
  return Differs(absl::StrCat("Step ", start_, " has the same loss, but updates the weights otherwise."));
}

absl::Status ResumeProof::AddSteps(const Progress& progress, std::span<const StepRecord> steps) {
  if (held_.empty()) return recorder_->AddSteps(progress, steps);
  for (int64_t number = progress.steps_done - std::ssize(steps); const StepRecord& step : steps) {
    const std::string figure = absl::StrCat("The loss of step ", ++number);
    const auto first_pass = step.figures.find(LossOfPass(0));
    RETURN_IF_ERROR(Compare(figure, std::exchange(evidence_.first_pass_loss, {}),
                            first_pass != step.figures.end() ? first_pass->second : step.loss));
    if (const auto logged = evidence_.losses.extract(number))
      RETURN_IF_ERROR(Compare(figure, logged.mapped(), step.loss));
  }
  RETURN_IF_ERROR(Record([progress, steps = std::vector(steps.begin(), steps.end())](Recorder& recorder) {
    return recorder.AddSteps(progress, steps);
  }));
  return evidence_.losses.empty() ? Accept() : absl::OkStatus();
}

absl::Status ResumeProof::AddEpoch(const Progress& progress, double learning_rate, Figures figures) {
  return Record([=](Recorder& recorder) { return recorder.AddEpoch(progress, learning_rate, figures); });
}

// Tensors can't be held back. By now a step has agreed with the evidence, unless none was taken.
absl::StatusOr<std::optional<CheckpointSlot>> ResumeProof::BeginCheckpoint(const Progress& progress,
                                                                           CheckpointKind kind,
                                                                           const std::vector<std::string>& parts) {
  if (!held_.empty() && progress.steps_done == start_) return std::nullopt;
  RETURN_IF_ERROR(Accept());
  return recorder_->BeginCheckpoint(progress, kind, parts);
}

absl::Status ResumeProof::DiscardAfter(int64_t step) {
  RETURN_IF_ERROR(Accept());
  return recorder_->DiscardAfter(step);
}

absl::Status ResumeProof::AddChange(const ChangeRecord& change) {
  return Record([change](Recorder& recorder) { return recorder.AddChange(change); });
}

absl::Status ResumeProof::Disclaim(std::string_view why) {
  return Record([why = std::string(why)](Recorder& recorder) { return recorder.Disclaim(why); });
}

absl::Status ResumeProof::Finish(const models::WeightStream& weights, const Figures& figures) {
  if (!evidence_.weights_sha256.empty() && evidence_.weights_sha256 != models::DigestOf(weights))
    RETURN_IF_ERROR(Differs("The final weights are others than the run has finished with."));
  RETURN_IF_ERROR(Accept());
  return recorder_->Finish(weights, figures);
}

absl::Status ResumeProof::Interrupt() { return held_.empty() ? recorder_->Interrupt() : absl::OkStatus(); }

}  // namespace lockstep::trainers
