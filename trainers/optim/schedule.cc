#include "trainers/optim/schedule.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "models/kernels/elementary.h"

namespace lockstep::trainers {

int64_t EpochPlan::steps() const {
  const int64_t per_step = batch_size * accumulate, whole = (samples_per_replica + per_step - 1) / per_step;
  return step_limit > 0 ? std::min(whole, step_limit) : whole;
}

std::vector<BatchRange> EpochPlan::BatchesOf(int64_t step) const {
  std::vector<BatchRange> batches;
  const int64_t end = std::min(samples_per_replica, (step + 1) * batch_size * accumulate);
  for (int64_t first = step * batch_size * accumulate; first < end; first += batch_size) {
    batches.push_back({first, std::min(batch_size, end - first)});
  }
  return batches;
}

EpochPlan PlanOf(const Config& config, int64_t samples) {
  return {(samples + config.replicas - 1) / config.replicas, config.batch_size, config.accumulate,
          config.steps_per_epoch};
}

double LearningRateAt(const Config& config, int64_t step, int64_t steps_per_epoch) {
  const int64_t warmup = std::llround(config.warmup_epochs * steps_per_epoch);
  const int64_t scale = config.scale_lr ? config.replicas : 1;
  double result = config.lr * scale;
  if (step < warmup) result = std::lerp(scale > 1 ? config.lr : 0, result, (step + 1.0) / warmup);
  if (config.schedule == "step") {
    const int64_t stairs = step / steps_per_epoch / config.decay_every;
    result *= models::Power(config.decay_factor, stairs);
  } else if (config.schedule == "cosine" && step >= warmup) {
    result *=
        (1 + models::Cosine(std::numbers::pi * (step - warmup) / (LengthInSteps(config, steps_per_epoch) - warmup))) /
        2;
  }
  return result;
}

}  // namespace lockstep::trainers
