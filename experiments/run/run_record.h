#ifndef EXPERIMENTS_RUN_RUN_RECORD_H_
#define EXPERIMENTS_RUN_RUN_RECORD_H_

#include <filesystem>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "trainers/record/record.h"
#include "trainers/settings/settings.h"

namespace lockstep::experiments {

using trainers::EpochRecord;
using trainers::Summary;

// What a run folder says of its run.
struct RunRecord {
  std::filesystem::path folder;
  Config config;  // Of a program with its own loop, only the settings of any run count.
  Summary summary;
  std::vector<EpochRecord> epochs;
  std::vector<trainers::ChangeRecord> changes;
};

absl::StatusOr<RunRecord> ReadRun(const std::filesystem::path& folder);

struct RecordedSetting {
  std::string key;
  std::string text;
  Role role;
};

// Those that apply to the run, without each host's own.
std::vector<RecordedSetting> SettingsOf(const RunRecord& run);

// Refuses the run of a program with its own loop, whose model and data only that program has.
absl::Status CheckIsOfTheCommand(const RunRecord& run);

}  // namespace lockstep::experiments

#endif  // EXPERIMENTS_RUN_RUN_RECORD_H_
