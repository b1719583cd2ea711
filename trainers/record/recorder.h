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

  // With `restarted`, a launcher has resumed the run by itself, which counts as a change.
  absl::Status Begin(const Config& config, const Progress& progress, int64_t steps_per_epoch, bool resumed,
                     bool restarted = false);
  absl::Status AddSteps(const Progress& progress, std::span<const StepRecord> steps) override;
  absl::Status AddEpoch(const Progress& progress, double learning_rate, Figures figures) override;
  absl::Status AddCheckpoint(const Progress& progress, std::vector<models::StoredTensor> tensors) override;
  absl::Status AddChange(const ChangeRecord& change) override;
  absl::Status Disclaim(std::string_view why) override;
  absl::Status Finish(const models::Safetensors& weights, const Figures& figures) override;
  absl::Status Interrupt() override;
  void Fail(const absl::Status& error) override;

 private:
  absl::Status RecordRestart(const Progress& progress);
  absl::Status Update(Summary summary, const std::string& message);

  std::unique_ptr<RunFolder> folder_;
  Summary summary_;
  bool quiet_;
  std::optional<ProgressDisplay> display_;
};

}  // namespace lockstep::trainers

#endif  // TRAINERS_RECORD_RECORDER_H_
