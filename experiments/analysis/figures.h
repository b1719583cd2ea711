#ifndef EXPERIMENTS_ANALYSIS_FIGURES_H_
#define EXPERIMENTS_ANALYSIS_FIGURES_H_

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "experiments/analysis/run.h"
#include "experiments/analysis/statistics.h"

// The figures that runs log by step, such as their loss or a test's result.
namespace lockstep::analysis {

inline constexpr char kLoss[] = "loss";

// In the order of their steps. test_loss and test_accuracy may come from the run's epochs.
std::vector<Sample> SamplesOf(const Run& run, const std::string& figure);

// Fails, with the names that there are, unless every run has logged `figure`.
absl::Status CheckAllHave(std::span<const Variant> variants, const std::string& figure);

// Nothing if the name doesn't tell.
std::optional<bool> IsHigherBetter(const std::string& figure);

// Whether the runs have too few epochs to show a trend, and steps that can be laid side by side.
bool AreComparedByStep(std::span<const Variant> variants);

double MeanOf(std::span<const Sample> samples);
// Of at least one sample. A figure of every step is noisy, and one of a few tests gives its last.
double MeanOfLastTenth(std::span<const Sample> samples);

// The mean of some samples in a row, over the seeds that have them.
struct CurvePoint {
  int64_t step = 0;  // These two are those of the last.
  double epochs_done = 0;
  Estimate value;
};

// Has at most 100 points. `variant` has one run a seed.
std::vector<CurvePoint> CurveOf(const Variant& variant, const std::string& figure);

}  // namespace lockstep::analysis

#endif  // EXPERIMENTS_ANALYSIS_FIGURES_H_
