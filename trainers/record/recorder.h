#ifndef TRAINERS_RECORD_RECORDER_H_
#define TRAINERS_RECORD_RECORDER_H_

#include <memory>
#include <string>

#include "trainers/loop.h"
#include "trainers/record/progress_display.h"
#include "trainers/record/run_folder.h"

namespace lockstep::experiments {

// Writes what the loop reports to the run folder and the terminal.
class Recorder final : public trainers::Observer {
 public:
  // `folder` is null on the ranks that hear nothing.
  Recorder(RunFolder* folder, ProgressDisplay display) : folder_(folder), display_(display) {}
  ~Recorder() override {
    if (folder_ != nullptr) display_.Clear();
  }

  absl::Status OnSteps(const trainers::Progress& progress, std::span<const double> losses) override {
    display_.ShowSteps(progress);
    return folder_->AddSteps(progress.steps_done, losses);
  }

  absl::Status OnEpoch(const trainers::Progress& progress, double learning_rate,
                       const std::optional<trainers::Score>& score) override {
    EpochRecord epoch{.epoch = progress.epochs_done + 1,
                      .steps = progress.epoch_steps,
                      .loss = progress.loss_sum / progress.samples,
                      .seconds = progress.seconds,
                      .wait_seconds = progress.wait_seconds,
                      .samples_per_second = progress.samples / progress.seconds,
                      .lr = learning_rate};
    if (score) epoch.test_loss = score->loss, epoch.test_accuracy = score->accuracy;
    display_.ShowEpoch(epoch);
    return folder_->AddEpoch(epoch, progress.steps_done);
  }

  absl::Status OnCheckpoint(const trainers::Progress& progress, std::string_view file) override {
    return folder_->AddCheckpoint(progress.steps_done, file);
  }

 private:
  RunFolder* folder_;
  ProgressDisplay display_;
};

}  // namespace lockstep::experiments

#endif  // TRAINERS_RECORD_RECORDER_H_
