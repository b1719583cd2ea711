#ifndef EXPERIMENTS_STUDY_STUDY_H_
#define EXPERIMENTS_STUDY_STUDY_H_

#include <cstdint>
#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "experiments/study/program.h"
#include "trainers/settings/config.h"

namespace lockstep::study {

struct Variant {
  std::string name;
  Config config;  // Its seed is not used.
  std::vector<int64_t> seeds;
  bool optional = false;  // Whether to leave it out where its plugin can't run.
  Program program;        // With a command, only the name, `processes` and `comm` of `config` count.
};

struct Study {
  std::string name;
  std::vector<Variant> variants;   // The first is the baseline.
  std::vector<std::string> notes;  // What the user should know of how it departs from its file.
};

// Errors give the file, the line and the cause. Takes an installed study's name too.
absl::StatusOr<Study> ReadStudy(const std::filesystem::path& path);

// Checks seeds as the setting does, and that none comes twice.
absl::StatusOr<std::vector<int64_t>> ParseSeeds(const std::vector<std::string>& texts);

// Gives every variant the settings in `flags`, by key, and checks the result. Where a flag overrules what set a variant
// apart, it is dropped if another now equals it, and else renamed: `--comm=mpi` picks that variant of a study of
// plugins.
absl::Status ApplyFlags(const std::map<std::string, std::string>& flags, Study& study);

}  // namespace lockstep::study

#endif  // EXPERIMENTS_STUDY_STUDY_H_
