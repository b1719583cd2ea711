#ifndef TRAINERS_RECORD_RECORDER_H_
#define TRAINERS_RECORD_RECORDER_H_

#include <memory>
#include <optional>
#include <span>
#include <string>

#include "absl/status/status.h"
#include "trainers/record/journal.h"
#include "trainers/record/progress_display.h"
#include "trainers/record/run_folder.h"

namespace lockstep::trainers {

// Takes over into `now` what stays with a run, and warns of a change in what the same bits take.
void CarryOver(const Summary& earlier, Summary& now);

std::string NewRunId();

// Writes a run's life to its folder and the terminal, from its start to its end.
class Recorder final : public Journal {
 public:
  Recorder(std::unique_ptr<RunFolder> folder, Summary summary, bool quiet = false)
      : folder_(std::move(folder)), summary_(std::move(summary)), quiet_(quiet) {}

  // Says where the run starts. It comes before Begin, and writes nothing.
  void Announce(int64_t steps_done, bool resumed) const;
  // With `restarted`, a launcher has resumed the run by itself, which counts as a change.
  absl::Status Begin(const Config& config, const Progress& progress, const std::optional<ProgressDisplay>& display,
                     bool restarted);
  absl::Status AddSteps(const Progress& progress, std::span<const StepRecord> steps) override;
  absl::Status AddEpoch(const Progress& progress, double learning_rate, Figures figures) override;
  absl::StatusOr<std::optional<CheckpointSlot>> BeginCheckpoint(const Progress& progress, CheckpointKind kind,
                                                                const std::vector<std::string>& parts) override;
  void AddAudit(int64_t step) override { folder_->Clear(step); }
  absl::Status DiscardAfter(int64_t step) override { return folder_->DiscardAfter(step); }
  // As Summary::next_step.
  absl::Status AddNextStep(Figures figures);
  // As Summary::unreproduced.
  absl::Status AddUnreproduced(std::string what);
  absl::Status AddChange(const ChangeRecord& change) override;
  absl::Status Disclaim(std::string_view why) override;
  absl::Status TieToStrategy() override;
  absl::Status Finish(const models::WeightStream& weights, const Figures& figures) override;
  absl::Status Interrupt() override;
  void Fail(const absl::Status& error) override;

  const Summary& summary() const { return summary_; }

 private:
  absl::StatusOr<ChangeRecord> DescribeRestart(const Progress& progress) const;
  absl::Status Update(Summary summary, const std::string& message);

  std::unique_ptr<RunFolder> folder_;
  Summary summary_;
  bool quiet_;
  std::optional<ProgressDisplay> display_;
};

}  // namespace lockstep::trainers

#endif  // TRAINERS_RECORD_RECORDER_H_
