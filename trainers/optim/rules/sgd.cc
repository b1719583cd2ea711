#include <ATen/ops/_fused_sgd.h>

#include "trainers/optim/update_rule.h"

namespace lockstep::trainers {
namespace {

void Apply(const Update& update, const Config& config) {
  // Momentum that starts at zero makes the first step like any other.
  at::_fused_sgd_(update.weights, update.gradients, update.first_moments, config.weight_decay, config.momentum,
                  update.learning_rate, /*dampening=*/0, config.nesterov, /*maximize=*/false, /*is_first_step=*/false,
                  update.divisor, update.overflowed);
}

int Moments(const Config& config) { return config.momentum != 0 ? 1 : 0; }

const Choices<UpdateRule> kSgd("sgd", {.apply = Apply, .moments = Moments});

}  // namespace
}  // namespace lockstep::trainers
