#include <ATen/ops/_fused_sgd.h>

#include "base/vectorized.h"
#include "trainers/optim/update_rule.h"

namespace lockstep::trainers {
namespace {

LOCKSTEP_VECTORIZED void ApplyOnCpu(const UpdateOnCpu update, const Config& config) {
  const auto [weights, gradients, velocities, unused, count, rate, scale, steps] = update;
  const float decay = config.weight_decay, momentum = config.momentum;
  const bool nesterov = config.nesterov;
  if (velocities == nullptr) {
#pragma omp simd
    for (int64_t i = 0; i < count; ++i) weights[i] -= rate * (gradients[i] * scale + decay * weights[i]);
    return;
  }
#pragma omp simd
  for (int64_t i = 0; i < count; ++i) {
    const float gradient = gradients[i] * scale + decay * weights[i], velocity = momentum * velocities[i] + gradient;
    velocities[i] = velocity;
    weights[i] -= rate * (nesterov ? gradient + momentum * velocity : velocity);
  }
}

void Apply(const Update& update, const Config& config) {
  // Momentum that starts at zero makes the first step like any other.
  at::_fused_sgd_(update.weights, update.gradients, update.first_moments, config.weight_decay, config.momentum,
                  update.learning_rate, /*dampening=*/0, config.nesterov, /*maximize=*/false, /*is_first_step=*/false,
                  update.divisor, update.overflowed);
}

int Moments(const Config& config) { return config.momentum != 0 ? 1 : 0; }

const Choices<UpdateRule> kSgd("sgd", {.apply_on_cpu = ApplyOnCpu, .apply_elsewhere = Apply, .moments = Moments});

}  // namespace
}  // namespace lockstep::trainers
