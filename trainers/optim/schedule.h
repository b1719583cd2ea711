#ifndef TRAINERS_OPTIM_SCHEDULE_H_
#define TRAINERS_OPTIM_SCHEDULE_H_

#include <cstdint>
#include <vector>

#include "trainers/settings/config.h"

// What each step trains on, and at which learning rate.
namespace lockstep::trainers {

// Some of one replica's samples in an epoch.
struct BatchRange {
  int64_t first = 0;
  int64_t count = 0;

  bool operator==(const BatchRange&) const = default;
};

// How an epoch divides into steps. The last step may have fewer batches, and the last batch fewer samples.
struct EpochPlan {
  int64_t samples_per_replica = 0;
  int64_t batch_size = 1;
  int64_t accumulate = 1;
  int64_t step_limit = 0;  // 0 for none.

  // For a program that chooses its batches itself, and says where each epoch ends.
  static EpochPlan Open() { return {.samples_per_replica = kUnknownSteps}; }
  bool open() const { return samples_per_replica == kUnknownSteps; }

  int64_t steps() const;
  std::vector<BatchRange> BatchesOf(int64_t step) const;
};

// For a data set of `samples`.
EpochPlan PlanOf(const Config& config, int64_t samples);

// What an epoch's order is drawn from.
inline uint64_t OrderSeed(const Config& config, int64_t epoch) { return config.seed + (config.reshuffle ? epoch : 0); }

// `step` counts from 0, through all epochs. Warm-up starts from the unscaled learning rate if that is scaled, else from
// 0.
double LearningRateAt(const Config& config, int64_t step, int64_t steps_per_epoch);

}  // namespace lockstep::trainers

#endif  // TRAINERS_OPTIM_SCHEDULE_H_
