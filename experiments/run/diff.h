#ifndef EXPERIMENTS_RUN_DIFF_H_
#define EXPERIMENTS_RUN_DIFF_H_

#include <filesystem>
#include <string>

#include "absl/status/statusor.h"

namespace lockstep::experiments {

struct RunDiff {
  bool same = false;  // Every step's loss, and the bytes of the weights.
  std::string text;
};

// Fails if a run can't be read or its weights are damaged, or if it is unfinished and has not parted from the other so
// far.
absl::StatusOr<RunDiff> DiffRuns(const std::filesystem::path& a, const std::filesystem::path& b);

}  // namespace lockstep::experiments

#endif  // EXPERIMENTS_RUN_DIFF_H_
