#ifndef TRAINERS_RECORD_RECORD_H_
#define TRAINERS_RECORD_RECORD_H_

#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "trainers/settings/settings.h"

// What a run folder's text files hold, and how they are written and read.
namespace lockstep::trainers {

inline constexpr int kRunFormatVersion = 1;
inline constexpr char kConfigFile[] = "config.toml";
inline constexpr char kSummaryFile[] = "summary.json";
inline constexpr char kMetricsFile[] = "metrics.jsonl";
inline constexpr char kStepsFile[] = "steps.jsonl";
inline constexpr char kFiguresFile[] = "figures.jsonl";  // What a framework has logged, by step.
inline constexpr char kChangesFile[] = "changes.jsonl";
inline constexpr char kWeightsFile[] = "model.safetensors";
inline constexpr char kLeaseFolder[] = ".lockstep.leases";  // The launchers' own.
inline constexpr char kBeforeLastStepFile[] = "before-last-step.safetensors";
inline constexpr char kCheckpointFolder[] = "checkpoints";
inline constexpr char kSetAsideSuffix[] = ".old";

inline constexpr char kResumeAnywayVariable[] = "LOCKSTEP_RESUME_ANYWAY";

// Numbers that a run logs besides its loss, by name.
using Figures = std::map<std::string, double>;

// Fails if a figure would take the place of what the logs hold anyway, or could not be read back as it is meant.
absl::Status CheckFigure(const std::string& name, double value);

// The figure that holds the loss of one of a step's several passes over its replicas, which count from 0.
std::string LossOfPass(int pass);

struct StepRecord {
  double loss = 0;
  Figures figures;
};

struct EpochRecord {
  int64_t epoch = 0;  // From 1.
  int64_t steps = 0;
  double loss = 0;
  double seconds = 0;       // Training only.
  double wait_seconds = 0;  // The part of `seconds` in which rank 0 waited for communication.
  double samples_per_second = 0;
  double lr = 0;  // Of the epoch's last step.
  std::optional<double> test_loss;
  std::optional<double> test_accuracy;
  Figures figures;  // Any others. They are not read back.
};

// A worker that came or went, or a restart of all.
struct ChangeRecord {
  int64_t step = 0;  // The one that it cut or came before, from 1.
  std::string event;
  std::string who;
  std::string why;     // Completes a sentence that starts with `who`.
  int processes = 0;   // Afterwards.
  double seconds = 0;  // Lost.
  double time = 0;     // At which training went on, in seconds since 1970.
};

struct Summary {
  std::string status;  // "running" (or killed), "finished", "interrupted" or "failed".
  std::string error;
  std::string weights_sha256;  // Once finished.
  std::string data_digest;
  bool replayable = true;  // Whether any placement gives these bits.
  double startup_seconds = 0;
  // What the same bits take: lockstep, libtorch, device, threads.
  std::map<std::string, std::string> environment;
  std::string plugin;  // With its library's version.
  std::string interface;
  std::vector<std::string> hosts;                // By rank.
  std::vector<std::string> devices;              // By rank.
  std::map<std::string, std::string> variables;  // NCCL_*, OMPI_MCA_* and their kin.
  std::vector<std::string> automatic;            // The settings that Lockstep chose, and a resume chooses anew.
  // What the experiment's file said where the run has another value, so that a resume can tell if it was edited.
  std::map<std::string, std::string> overridden;
  std::string launch;  // Lets restarted workers find their run.

  std::string strategy;  // Not stored.

  // The following are optional in a run folder.
  bool portable = false;      // Whether any CPU with AVX2 and FMA, any threads and any LibTorch give these bits.
  std::string disclaimer;     // What ended the promise of the same bits in mid-run.
  std::string tied_strategy;  // If only another strategy would give other bits, the run's own.
  std::string unreproduced;   // The first of its pinned digests that the run has not reproduced, as a sentence.
  std::string run_id;         // Random. Its checkpoints have it too.
  std::string model_sha256;   // Of a TorchScript file.
  std::string init_sha256;
  std::vector<std::string> class_names;  // By the model's output.
  // What images are normalized by. Empty if they are not.
  std::vector<float> channel_means;
  std::vector<float> channel_deviations;
  std::map<std::string, std::string> rendezvous;  // Where `lockstep join` finds an elastic run.

  // Only a program with its own loop has these.
  std::string program;
  std::map<std::string, std::string> settings;     // Those of any run, the optimizer's and the program's own.
  std::map<std::string, std::string> description;  // Of the module's parts and tensors, and of what steps with it.
  Figures next_step;  // After a stop: the `step` that follows the checkpoint, with its first `loss` and its `lr`.
  Figures figures;    // Logged outside any step.

  // Whether the same strategy gives these bits again.
  bool repeats() const { return replayable || !tied_strategy.empty(); }
};

// What must be as it was in `earlier`, of its environment, for the same bits in `now`.
std::map<std::string, std::string> ConditionsOf(const Summary& earlier, const Summary& now);

// As in the table of settings, but `threads` is mathematics in a run that is not portable.
Role RoleIn(const Summary& summary, const Setting& setting);

// Whole sentences, for a run that is not replayable.
std::string WhyNoPromise(const Summary& summary);

bool IsRunFolder(const std::filesystem::path& folder);
// `folder`, or the run folder that a framework's adapter has made in it.
std::filesystem::path RunFolderAt(const std::filesystem::path& folder);

absl::StatusOr<Summary> ReadSummary(const std::filesystem::path& folder);
// A last line that a crash cut short is left out, and a log that is gone counts as empty.
absl::StatusOr<std::vector<EpochRecord>> ReadEpochs(const std::filesystem::path& folder);
absl::StatusOr<std::vector<ChangeRecord>> ReadChanges(const std::filesystem::path& folder);
absl::StatusOr<std::vector<double>> ReadStepLosses(const std::filesystem::path& folder);
// By step. A log that was cut short before a resume has a gap.
absl::StatusOr<std::map<int64_t, double>> ReadLossesByStep(const std::filesystem::path& folder);
// All that the run has logged, the loss included, by name and step. What came after the steps counts for the last.
absl::StatusOr<std::map<std::string, std::map<int64_t, double>>> ReadFigures(const std::filesystem::path& folder);

// Errors name `source`.
absl::StatusOr<Summary> ParseSummary(std::string_view text, const std::string& source);
// `name`, escaped if it is not the UTF-8 that JSON holds.
std::string StorableName(const std::string& name);

std::string SummaryJson(const Summary& summary);
std::string EpochLine(const EpochRecord& epoch);
std::string ChangeLine(const ChangeRecord& change);
std::string StepLine(int64_t number, const StepRecord& step);

}  // namespace lockstep::trainers

#endif  // TRAINERS_RECORD_RECORD_H_
