#ifndef EXPERIMENTS_STUDY_PLAN_H_
#define EXPERIMENTS_STUDY_PLAN_H_

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "experiments/study/study.h"
#include "trainers/settings/config.h"

namespace lockstep::study {

struct PlannedRun {
  int variant = 0;
  Config config;                 // Named after the variant.
  std::filesystem::path folder;  // Within the study's.
  Program program;
};

// The runs in order: a round for each seed, each begun by the next variant, so that a machine that warms up or gets
// busy slows all variants alike.
std::vector<PlannedRun> Plan(const Study& study);

// `name` with only what is safe in a folder's name and plain to a shell.
std::string FolderName(const std::string& name);

// A warning if two seeds are so close that their runs share orders of the data, and so are not independent.
std::optional<std::string> CloseSeedsWarning(const Study& study);

}  // namespace lockstep::study

#endif  // EXPERIMENTS_STUDY_PLAN_H_
