#ifndef EXPERIMENTS_ANALYSIS_COMPARISON_H_
#define EXPERIMENTS_ANALYSIS_COMPARISON_H_

#include <optional>
#include <string>
#include <vector>

#include "experiments/analysis/fairness.h"
#include "experiments/analysis/figures.h"
#include "experiments/analysis/run.h"
#include "experiments/analysis/summary.h"
#include "experiments/analysis/verdict.h"

namespace lockstep::analysis {

struct VariantResult {
  Variant variant;  // With all its runs, as they were given.
  Summary summary;
  bool replayable = true;                // False if the bits of some run depend on its plugin and processes.
  std::vector<CurvePoint> loss_by_step;  // Empty unless the runs are compared by step.
  std::vector<CurvePoint> figure;        // The one that they are judged by, if any.

  // The rest is against the first variant, which itself has only the speed-up and the efficiency.
  std::optional<Verdicts> verdicts;
  std::vector<ChangedSetting> changed_settings;
  std::vector<std::string> unfairness;
  std::optional<double> largest_loss_gap;  // Between the mean curves in any one epoch, as a share of the first's.
  std::optional<double> speedup;           // In samples a second, or else in epochs a second.
  std::optional<double> efficiency;        // The speed-up over the growth in processes.
  bool equal_by_construction = false;      // No setting that differs could have changed a bit.
};

// All that a report says.
struct Comparison {
  std::string title;
  Criteria criteria;
  Targets targets;
  std::vector<VariantResult> results;
  std::vector<std::string> warnings;
  std::vector<std::string> notes;  // How to read it.
};

// `variants` is not empty, and the first is the baseline. Leaves the title to the caller.
Comparison Compare(std::vector<Variant> variants, const Criteria& criteria, const Targets& targets);

}  // namespace lockstep::analysis

#endif  // EXPERIMENTS_ANALYSIS_COMPARISON_H_
