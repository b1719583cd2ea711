#include "trainers/record/recorder.h"

#include <cstdio>
#include <random>

#include "absl/strings/str_format.h"
#include "base/files.h"
#include "base/status.h"
#include "base/text.h"

namespace lockstep::trainers {

void CarryOver(const Summary& earlier, Summary& now) {
  now.run_id = earlier.run_id;
  if (now.init_sha256.empty()) now.init_sha256 = earlier.init_sha256;
  const auto compare = [&now](const std::string& key, const std::string& then, const std::string& here) {
    if (here == then) return;
    now.replayable = false;
    now.disclaimer = absl::StrCat("the run had ", key, " ", then, " and goes on with ", here, ".");
    PrintWarning(now.disclaimer + "\nIt may not end in the bits of a run that never stopped.");
    now.disclaimer[0] = 'T';
  };
  now.disclaimer = earlier.disclaimer;
  now.unreproduced = earlier.unreproduced;
  for (const auto& [key, value] : ConditionsOf(earlier, now)) compare(key, value, now.environment[key]);
  if (!earlier.tied_strategy.empty()) compare("the strategy", earlier.tied_strategy, now.strategy);
  if (now.replayable) now.tied_strategy = earlier.tied_strategy;
  now.replayable &= earlier.replayable;
}

std::string NewRunId() {
  std::random_device random;
  return absl::StrFormat("%08x%08x", random(), random());
}

void Recorder::Announce(int64_t steps_done, bool resumed) const {
  if (quiet_) return;
  if (resumed) absl::PrintF("resuming %s after step %d\n", folder_->path().string(), steps_done);
  if (!resumed) absl::PrintF("writing to %s\n", folder_->path().string());
  fflush(stdout);
}

absl::Status Recorder::Begin(const Config& config, const Progress& progress,
                             const std::optional<ProgressDisplay>& display, bool restarted) {
  const std::optional<absl::StatusOr<ChangeRecord>> restart =
      restarted ? std::optional(DescribeRestart(progress)) : std::nullopt;
  if (restart) RETURN_IF_ERROR(restart->status());
  Summary running = summary_;
  running.status = "running";
  RETURN_IF_ERROR(folder_->Begin(config, running, progress));
  summary_ = std::move(running);
  display_ = display;
  return restart ? folder_->AddChange(**restart) : absl::OkStatus();
}

absl::StatusOr<ChangeRecord> Recorder::DescribeRestart(const Progress& progress) const {
  ASSIGN_OR_RETURN(const Summary earlier, ReadSummary(folder_->path()));
  ASSIGN_OR_RETURN(const double seconds, folder_->SecondsLostSince(progress));
  const std::string cause = earlier.status == "failed"    ? earlier.error
                            : earlier.status == "running" ? "rank 0 was lost."
                                                          : "it was stopped.";
  return ChangeRecord{.step = progress.steps_done + 1,
                      .event = "restarted",
                      .who = "the run",
                      .why = "was restarted, as " + cause,
                      .processes = static_cast<int>(summary_.hosts.size()),
                      .seconds = seconds};
}

absl::Status Recorder::AddChange(const ChangeRecord& change) {
  if (display_) display_->Clear();
  const std::string message =
      absl::StrFormat("%s %s\nStep %d goes ahead on %s, after %.2f s.", change.who, change.why, change.step,
                      Counted(change.processes, "process", "processes"), change.seconds);
  if (change.event == "expelled") {
    PrintWarning(message);
  } else if (!quiet_) {
    PrintNote(message);
  }
  return folder_->AddChange(change);
}

absl::Status Recorder::Disclaim(std::string_view why) {
  if (!summary_.repeats()) return absl::OkStatus();
  Summary disclaimed = summary_;
  disclaimed.tied_strategy.clear();
  disclaimed.replayable = false;
  disclaimed.disclaimer = why;
  RETURN_IF_ERROR(Update(disclaimed, ""));
  PrintWarning(absl::StrCat("this run does not promise the same bits on another placement or after a resume.\n", why));
  return absl::OkStatus();
}

absl::Status Recorder::AddUnreproduced(std::string what) {
  Summary marked = summary_;
  marked.unreproduced = std::move(what);
  return Update(marked, "");
}

absl::Status Recorder::TieToStrategy() {
  if (!summary_.replayable) return absl::OkStatus();
  Summary tied = summary_;
  tied.replayable = false;
  tied.tied_strategy = tied.strategy;
  tied.disclaimer =
      "Training writes a buffer and reads it again. The strategy ddp gives all replicas replica 0's buffers, and "
      "horovod "
      "leaves each its own.";
  RETURN_IF_ERROR(Update(tied, ""));
  PrintWarning(
      absl::StrCat("this run promises the same bits only under the strategy ", tied.strategy, ".\n", tied.disclaimer));
  return absl::OkStatus();
}

absl::Status Recorder::AddSteps(const Progress& progress, std::span<const StepRecord> steps) {
  if (display_) display_->ShowSteps(progress, steps);
  return folder_->AddSteps(progress.steps_done, steps);
}

absl::Status Recorder::AddEpoch(const Progress& progress, double learning_rate, Figures figures) {
  const auto take = [&figures](const char* name) {
    const auto node = figures.extract(name);
    return node ? std::optional(node.mapped()) : std::nullopt;
  };
  const EpochRecord epoch{.epoch = progress.epochs_done + 1,
                          .steps = progress.epoch_steps,
                          .loss = progress.weight_sum == 0 ? 0 : progress.loss_sum / progress.weight_sum,
                          .seconds = progress.seconds,
                          .wait_seconds = progress.wait_seconds,
                          .samples_per_second = progress.samples / progress.seconds,
                          .lr = learning_rate,
                          .test_loss = take("test_loss"),
                          .test_accuracy = take("test_accuracy"),
                          .figures = figures};
  if (display_) display_->ShowEpoch(epoch);
  return folder_->AddEpoch(epoch, progress.steps_done);
}

absl::StatusOr<std::optional<CheckpointSlot>> Recorder::BeginCheckpoint(const Progress& progress, CheckpointKind kind,
                                                                        const std::vector<std::string>& parts) {
  // Without the promise, the last step could come out otherwise for any reason.
  if (kind == CheckpointKind::kBeforeLastStep && !summary_.repeats()) return std::nullopt;
  return folder_->BeginCheckpoint({.progress = progress, .run_id = summary_.run_id, .parts = parts}, kind);
}

absl::Status Recorder::AddNextStep(Figures figures) {
  Summary summary = summary_;
  summary.next_step = std::move(figures);
  return Update(summary, "");
}

absl::Status Recorder::Finish(const models::WeightStream& weights, const Figures& figures) {
  Summary finished = summary_;
  finished.status = "finished";
  ASSIGN_OR_RETURN(finished.weights_sha256, models::WriteWeightFiles(folder_->path() / kWeightsFile, weights));
  finished.figures = figures;
  return Update(finished,
                absl::StrCat("finished ", folder_->path().string(), "\nweights sha256 ", finished.weights_sha256));
}

absl::Status Recorder::Interrupt() {
  Summary interrupted = summary_;
  interrupted.status = "interrupted";
  return Update(
      interrupted,
      summary_.program.empty()
          ? "stopped at a checkpoint. Go on with --resume=" + ShellQuoted(folder_->path().string())
          : "stopped. Start the program again to go on from the last checkpoint in " + folder_->path().string());
}

void Recorder::Fail(const absl::Status& error) {
  if (summary_.status != "running") return;
  Summary failed = summary_;
  failed.status = "failed";
  failed.error = error.message();
  Update(failed, "").IgnoreError();  // The disk may be the very cause.
}

absl::Status Recorder::Update(Summary summary, const std::string& message) {
  if (display_) display_->Clear();
  RETURN_IF_ERROR(folder_->WriteSummary(summary));
  summary_ = std::move(summary);
  if (!quiet_ && !message.empty()) absl::PrintF("%s\n", message);
  fflush(stdout);
  return absl::OkStatus();
}

}  // namespace lockstep::trainers
