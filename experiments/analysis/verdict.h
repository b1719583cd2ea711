#ifndef EXPERIMENTS_ANALYSIS_VERDICT_H_
#define EXPERIMENTS_ANALYSIS_VERDICT_H_

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "experiments/analysis/run.h"
#include "experiments/analysis/statistics.h"

namespace lockstep::analysis {

// The chance that a comparison of equal variants calls any of them better or worse.
inline constexpr double kFalseAlarmRate = 0.05;

// What convergence is judged by.
enum class Metric { kEarlyLoss, kFinalLoss, kDropRate, kAccuracy, kFigure };

struct Criteria {
  Metric metric = Metric::kEarlyLoss;
  // Differences smaller than these shares of the baseline's value don't matter.
  double margin = 0.02;
  double time_margin = 0.05;
  std::string figure;  // For Metric::kFigure. Every run has it.
  bool higher_is_better = false;
  bool by_step = false;  // Compare sets this, as AreComparedByStep says.
};

enum class Outcome { kSameBits, kEquivalent, kBetter, kWorse, kCantTell };

// "same bits", "equivalent", "better", "worse" or "can't tell".
std::string_view NameOf(Outcome outcome);

struct Test {
  bool paired = false;
  int seeds = 0;
  double confidence = 0;  // Of `interval`, after the correction for several tests.
  Interval interval;
  double p_value = 0;  // These two are not corrected.
  double equivalence_p_value = 0;
};

struct Verdict {
  Outcome outcome = Outcome::kCantTell;
  std::string quantity;  // Such as "mean loss over epochs 1-5".
  double margin = 0;
  std::optional<double> difference;  // As a share of the baseline's value, like the margin and the interval.
  std::optional<Test> test;
  std::optional<int> seeds_needed;
  std::string explanation;
};

struct Verdicts {
  Verdict convergence;
  Verdict time;
};

// Judges each variant but the first against the first. All have one run a seed. The tests share kFalseAlarmRate evenly
// (Bonferroni), so all intervals hold at once.
std::vector<Verdicts> Judge(std::span<const Variant> variants, const Criteria& criteria);

}  // namespace lockstep::analysis

#endif  // EXPERIMENTS_ANALYSIS_VERDICT_H_
