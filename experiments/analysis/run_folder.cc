#include "experiments/analysis/run_folder.h"

#include <algorithm>

#include "base/status.h"
#include "base/text.h"

namespace lockstep::analysis {

absl::StatusOr<Run> FromRunFolder(const experiments::RunRecord& record) {
  const Config& config = record.config;
  const experiments::Summary& summary = record.summary;
  std::error_code ignored;
  Provenance provenance = {
      .environment = summary.environment,
      .weights_sha256 = summary.weights_sha256,
      // A program's is of a few batches, so it depends on their size.
      .data_digest = summary.program.empty() ? summary.data_digest : "",
      .global_batch = config.replicas * config.batch_size * config.accumulate,
      .processes = static_cast<int>(config.processes),
      .replayable = summary.replayable,
      .startup_seconds = summary.startup_seconds,
      .replay_command =
          "lockstep train " +
          ShellQuoted(
              std::filesystem::absolute(record.folder / trainers::kConfigFile, ignored).lexically_normal().string()),
  };
  if (!summary.program.empty()) provenance.replay_command = ShellQuoted(summary.program);
  for (const auto& [key, text, role] : experiments::SettingsOf(record)) {
    if (key != "seed") provenance.settings[key] = {text, role == Role::kMathematics};
  }
  const int64_t steps_per_epoch = record.epochs.empty() ? 1 : std::max<int64_t>(1, record.epochs.front().steps);
  for (const trainers::ChangeRecord& change : record.changes) {
    provenance.changes.push_back({.step = change.step,
                                  .epochs_done = static_cast<double>(change.step - 1) / steps_per_epoch,
                                  .event = change.event,
                                  .text = change.who + " " + change.why,
                                  .processes = change.processes,
                                  .seconds = change.seconds});
  }

  Run run = {.source = record.folder.string(), .seed = config.seed, .provenance = std::move(provenance)};
  for (const experiments::EpochRecord& epoch : record.epochs) {
    run.epochs.push_back({.number = epoch.epoch,
                          .loss = epoch.loss,
                          .test_loss = epoch.test_loss,
                          .accuracy = epoch.test_accuracy,
                          .seconds = epoch.seconds,
                          .wait_seconds = epoch.wait_seconds,
                          .samples_per_second = epoch.samples_per_second,
                          .steps = epoch.steps});
  }
  ASSIGN_OR_RETURN(const auto figures, trainers::ReadFigures(record.folder));
  for (const auto& [name, values] : figures) {
    auto epoch = record.epochs.begin();
    for (int64_t steps_before = 0; const auto& [step, value] : values) {
      while (epoch != record.epochs.end() && step > steps_before + epoch->steps) steps_before += epoch++->steps;
      if (epoch == record.epochs.end()) break;
      const double share = static_cast<double>(step - steps_before) / std::max<int64_t>(1, epoch->steps);
      run.figures[name].push_back({step, static_cast<double>(epoch->epoch - 1) + share, value});
    }
  }
  return run;
}

}  // namespace lockstep::analysis
