#ifndef EXPERIMENTS_ANALYSIS_FAIRNESS_H_
#define EXPERIMENTS_ANALYSIS_FAIRNESS_H_

#include <optional>
#include <string>
#include <vector>

#include "experiments/analysis/run.h"

// What besides the thing under study could explain a difference.
namespace lockstep::analysis {

struct ChangedSetting {
  std::string key;
  std::string baseline;
  std::string value;
  bool changes_mathematics = true;
};

// Empty if either is an imported log.
std::vector<ChangedSetting> ChangedSettings(const Run& baseline, const Run& run);

// The reasons, as sentences, why `variant` against `baseline` is not like for like.
std::vector<std::string> UnfairnessOf(const Variant& baseline, const Variant& variant);

// A warning if the runs of one variant differ by more than their seed.
std::optional<std::string> MixtureIn(const Variant& variant);

}  // namespace lockstep::analysis

#endif  // EXPERIMENTS_ANALYSIS_FAIRNESS_H_
