#ifndef EXPERIMENTS_STUDY_FOLDER_H_
#define EXPERIMENTS_STUDY_FOLDER_H_

#include <filesystem>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "experiments/analysis/run.h"
#include "experiments/study/plan.h"
#include "experiments/study/study.h"

// A study's folder holds study.json, which lists the variants and their runs; each run's folder, VARIANT/seed-N; beside
// that VARIANT/seed-N.toml, the settings that were asked of it; and the report.
namespace lockstep::study {

enum class Progress { kNotBegun, kBegun, kFinished };

struct Results {
  std::string name;
  std::vector<analysis::Variant> variants;  // With their finished runs. Those that have none are left out.
  std::vector<std::string> warnings;
};

bool IsStudyFolder(const std::filesystem::path& folder);

// Fails, naming a setting, if a run in `folder` was made with other settings than `plan` has for it.
absl::Status CheckFolder(const std::filesystem::path& folder, const std::vector<PlannedRun>& plan);

// The first of PARENT/NAME, PARENT/NAME-2, ... that is free, or holds runs of this study with these settings.
std::filesystem::path DefaultFolder(const std::filesystem::path& parent, const Study& study,
                                    const std::vector<PlannedRun>& plan);

// Writes study.json and each run's settings.
absl::Status WritePlan(const std::filesystem::path& folder, const Study& study, const std::vector<PlannedRun>& plan);

std::filesystem::path SettingsFile(const std::filesystem::path& folder, const PlannedRun& run);

Progress ProgressOf(const std::filesystem::path& folder, const PlannedRun& run);

// Fails if no run has finished.
absl::StatusOr<Results> ReadResults(const std::filesystem::path& folder);

}  // namespace lockstep::study

#endif  // EXPERIMENTS_STUDY_FOLDER_H_
