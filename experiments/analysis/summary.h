#ifndef EXPERIMENTS_ANALYSIS_SUMMARY_H_
#define EXPERIMENTS_ANALYSIS_SUMMARY_H_

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "experiments/analysis/run.h"
#include "experiments/analysis/statistics.h"

namespace lockstep::analysis {

// The stretch over which the drop rate is measured and convergence is judged.
inline constexpr int kEarlyEpochs = 5;

struct Targets {
  std::optional<double> loss;
  std::optional<double> accuracy;
};

// Fills in what `given` lacks with the best value that every run reaches, to three digits.
Targets CompleteTargets(Targets given, std::span<const Variant> variants);

// Over the seeds that have this epoch.
struct EpochSummary {
  int64_t number = 0;
  Estimate loss;
  std::optional<Estimate> accuracy;
  std::optional<double> test_loss;
  std::optional<double> seconds;
  std::optional<double> elapsed;  // Training seconds from the start to the end of this epoch.
};

// The way to the first epoch that ends at a target or beyond it. Estimates are absent unless all seeds get there.
struct Arrival {
  int seeds = 0;
  std::optional<Estimate> epochs;
  std::optional<Estimate> seconds;
};

// A variant's figures, each a mean over seeds.
struct Summary {
  int seeds = 0;
  std::vector<EpochSummary> epochs;
  std::optional<Estimate> drop_rate;  // (loss of epoch 1 - loss of epoch 5) / 4
  std::optional<Estimate> seconds_per_epoch;
  std::optional<Estimate> samples_per_second;
  std::optional<Estimate> wait_share;
  std::optional<Estimate> startup_seconds;
  std::optional<Estimate> training_share;  // Of the time that it trained or lost to changes.
  int64_t changes = 0;                     // In all seeds.
  std::optional<Arrival> to_target_loss;
  std::optional<Arrival> to_target_accuracy;
};

// `variant` has one run a seed.
Summary Summarize(const Variant& variant, const Targets& targets);

// Null if the run lacks that epoch.
const Epoch* FindEpoch(const Run& run, int64_t number);

std::optional<double> DropRate(const Run& run);

}  // namespace lockstep::analysis

#endif  // EXPERIMENTS_ANALYSIS_SUMMARY_H_
