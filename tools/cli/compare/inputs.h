#ifndef TOOLS_CLI_COMPARE_INPUTS_H_
#define TOOLS_CLI_COMPARE_INPUTS_H_

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "experiments/analysis/run.h"
#include "experiments/logs/import.h"

namespace lockstep::tools {

struct Inputs {
  std::string study_name;  // If the only path was a study's folder.
  std::vector<analysis::Variant> variants;
  std::vector<std::string> warnings;
};

// Each path is a log, or the folder of a run, of runs, of a study or of TensorBoard events, and gives variants with
// names of their own. Each group is "NAME=PATH", where the path may have wildcards; what it matches makes one variant,
// listed or not.
absl::StatusOr<Inputs> ReadInputs(const std::vector<std::string>& paths, const std::vector<std::string>& groups,
                                  const analysis::LogOptions& options);

}  // namespace lockstep::tools

#endif  // TOOLS_CLI_COMPARE_INPUTS_H_
