#include "trainers/record/recorder.h"

#include <cstdio>
#include <random>

#include "absl/strings/match.h"
#include "absl/strings/str_format.h"
#include "base/files.h"
#include "base/status.h"
#include "base/text.h"

namespace lockstep::trainers {

void CarryOver(const Summary& earlier, Summary& now) {
  now.run_id = earlier.run_id;
  if (now.init_sha256.empty()) now.init_sha256 = earlier.init_sha256;
  now.replayable &= earlier.replayable;
  for (const auto& [key, value] : earlier.environment) {
    if (now.environment[key] == value) continue;
    now.replayable = false;
    PrintWarning(absl::StrCat("the run had ", key, " ", value, " and goes on with ", now.environment[key],
                              ".\nIt may not end in the bits of a run that never stopped."));
  }
}

std::string NewRunId() {
  std::random_device random;
  return absl::StrFormat("%08x%08x", random(), random());
}

absl::Status Recorder::Begin(const Config& config, const Progress& progress, int64_t steps_per_epoch, bool resumed,
                             bool restarted) {
  if (resumed && restarted) RETURN_IF_ERROR(RecordRestart(progress));
  Summary running = summary_;
  running.status = "running";
  RETURN_IF_ERROR(folder_->Begin(config, running, progress));
  summary_ = std::move(running);
  if (quiet_) return absl::OkStatus();
  display_.emplace(config.epochs, steps_per_epoch, progress.steps_done);
  if (resumed) absl::PrintF("resuming %s after step %d\n", folder_->path().string(), progress.steps_done);
  if (!resumed) absl::PrintF("writing to %s\n", folder_->path().string());
  fflush(stdout);
  return absl::OkStatus();
}

absl::Status Recorder::RecordRestart(const Progress& progress) {
  ASSIGN_OR_RETURN(const Summary earlier, ReadSummary(folder_->path()));
  ASSIGN_OR_RETURN(const double seconds, folder_->SecondsLostSince(progress));
  const std::string cause = earlier.status == "failed"    ? earlier.error
                            : earlier.status == "running" ? "rank 0 was lost."
                                                          : "it was stopped.";
  return folder_->AddChange({.step = progress.steps_done + 1,
                             .event = "restarted",
                             .who = "the run",
                             .why = "was restarted, as " + cause,
                             .processes = static_cast<int>(summary_.hosts.size()),
                             .seconds = seconds});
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
  if (!summary_.replayable) return absl::OkStatus();
  Summary disclaimed = summary_;
  disclaimed.replayable = false;
  RETURN_IF_ERROR(Update(disclaimed, ""));
  PrintWarning(absl::StrCat("this run does not promise the same bits on another placement or after a resume.\n", why));
  return absl::OkStatus();
}

absl::Status Recorder::AddSteps(const Progress& progress, std::span<const StepRecord> steps) {
  if (display_) display_->ShowSteps(progress);
  return folder_->AddSteps(progress.steps_done, steps);
}

absl::Status Recorder::AddEpoch(const Progress& progress, double learning_rate, Figures figures) {
  const auto take = [&figures](const char* name) {
    const auto node = figures.extract(name);
    return node ? std::optional(node.mapped()) : std::nullopt;
  };
  const EpochRecord epoch{.epoch = progress.epochs_done + 1,
                          .steps = progress.epoch_steps,
                          .loss = progress.loss_sum / progress.weight_sum,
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

absl::Status Recorder::AddCheckpoint(const Progress& progress, std::vector<models::StoredTensor> tensors) {
  return folder_->AddCheckpoint({progress, std::move(tensors), summary_.run_id});
}

absl::Status Recorder::Finish(const models::Safetensors& weights, const Figures& figures) {
  std::string header;
  RETURN_IF_ERROR(WriteFileAtomically(folder_->path() / kWeightsFile, models::PiecesOf(weights, header)));
  Summary finished = summary_;
  finished.status = "finished";
  finished.weights_sha256 = models::DigestOf(weights);
  finished.figures = figures;
  // Steps that an audit has cast doubt on must not be forgotten over a long run.
  for (const ChangeRecord& change : ReadChanges(folder_->path()).value_or(std::vector<ChangeRecord>())) {
    if (absl::StrContains(change.why, "lockstep verify")) PrintWarning(absl::StrCat(change.who, " ", change.why));
  }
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
