#include <ATen/ops/_fused_adamw.h>

#include <cmath>

#include "base/vectorized.h"
#include "models/kernels/elementary.h"
#include "trainers/optim/update_rule.h"

namespace lockstep::trainers {
namespace {

LOCKSTEP_VECTORIZED void ApplyOnCpu(const UpdateOnCpu update, const Config& config) {
  const auto [weights, gradients, means, squares, count, rate, scale, steps] = update;
  const float kept = 1 - rate * config.weight_decay, epsilon = config.epsilon, beta2 = config.beta2;
  const float mean_share = 1 - config.beta1, square_share = 1 - config.beta2;
  const float step_size = rate / (1 - models::Power(config.beta1, steps));
  const float correction = 1 / std::sqrt(1 - models::Power(config.beta2, steps));
#pragma omp simd
  for (int64_t i = 0; i < count; ++i) {
    const float gradient = gradients[i] * scale, mean = means[i] + mean_share * (gradient - means[i]);
    const float square = beta2 * squares[i] + square_share * gradient * gradient;
    means[i] = mean;
    squares[i] = square;
    weights[i] = weights[i] * kept - step_size * mean / (std::sqrt(square) * correction + epsilon);
  }
}

void Apply(const Update& update, const Config& config) {
  at::_fused_adamw_(update.weights, update.gradients, update.first_moments, update.second_moments, {}, update.steps,
                    update.learning_rate, config.beta1, config.beta2, config.weight_decay, config.epsilon,
                    /*amsgrad=*/false, /*maximize=*/false, update.divisor, update.overflowed);
}

int Moments(const Config& /*config*/) { return 2; }

const Choices<UpdateRule> kAdamW(
    "adamw", {.apply_on_cpu = ApplyOnCpu, .apply_elsewhere = Apply, .moments = Moments, .counts_steps = true});

}  // namespace
}  // namespace lockstep::trainers
