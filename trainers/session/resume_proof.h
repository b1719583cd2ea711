#ifndef TRAINERS_SESSION_RESUME_PROOF_H_
#define TRAINERS_SESSION_RESUME_PROOF_H_

#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "trainers/record/recorder.h"

namespace lockstep::trainers {

// OK if the user has asked to go on regardless. `differences` is whole sentences.
absl::Status RefuseOtherProgram(const std::filesystem::path& run, const std::string& differences);

// What an earlier start has computed, and this one is about to compute again. Any of it may be missing.
struct Evidence {
  std::map<int64_t, double> losses;                      // Of the first few steps after the checkpoint.
  std::optional<double> first_pass_loss, learning_rate;  // Of the first of them.
  std::optional<double> last_loss;  // Of the step before the checkpoint, if that is to be rehearsed.
  bool same_length = false;         // With more epochs, a schedule may give other learning rates.
  std::string weights_sha256;       // If the run has finished.
};

// Records a program's run. It leaves the folder as it is until the program has reproduced the evidence, and fails if
// the program gives something else.
class ResumeProof final : public Journal {
 public:
  // `begin` calls Recorder::Begin, for a run that stands after step `start`.
  ResumeProof(std::unique_ptr<Recorder> recorder, std::filesystem::path run, int64_t start, Evidence evidence,
              std::function<absl::Status(Recorder&)> begin);

  // The first call. It begins to record at once if there is no evidence.
  absl::Status Start();
  // After the first pass that counts.
  absl::Status CheckLearningRate(double rate);
  // After the rehearsal of the step before the checkpoint.
  absl::Status CheckLastStep(double loss, bool gave_the_checkpoint);
  // After Interrupt: whether the next start could use the next step's first loss.
  bool wants_next_step() const { return held_.empty() && recorder_->summary().repeats(); }
  Recorder& recorder() { return *recorder_; }

  absl::Status AddSteps(const Progress& progress, std::span<const StepRecord> steps) override;
  absl::Status AddEpoch(const Progress& progress, double learning_rate, Figures figures) override;
  absl::StatusOr<std::optional<CheckpointSlot>> BeginCheckpoint(const Progress& progress, CheckpointKind kind,
                                                                const std::vector<std::string>& parts) override;
  void AddAudit(int64_t step) override { recorder_->AddAudit(step); }
  absl::Status DiscardAfter(int64_t step) override;
  absl::Status AddChange(const ChangeRecord& change) override;
  absl::Status Disclaim(std::string_view why) override;
  absl::Status TieToStrategy() override { return Record(&Recorder::TieToStrategy); }
  absl::Status Finish(const models::WeightStream& weights, const Figures& figures) override;
  absl::Status Interrupt() override;
  void Fail(const absl::Status& error) override { recorder_->Fail(error); }

 private:
  using Write = std::function<absl::Status(Recorder&)>;

  absl::Status Compare(const std::string& figure, std::optional<double> then, double now);
  absl::Status Differs(const std::string& how);
  absl::Status Record(Write write);
  absl::Status Accept();

  const std::unique_ptr<Recorder> recorder_;
  const std::filesystem::path run_;
  const int64_t start_;
  Evidence evidence_;
  std::vector<Write> held_;  // Empty once the program is accepted.
};

}  // namespace lockstep::trainers

#endif  // TRAINERS_SESSION_RESUME_PROOF_H_
