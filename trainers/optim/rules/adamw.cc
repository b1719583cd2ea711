#include <ATen/ops/_fused_adamw.h>

#include "trainers/optim/update_rule.h"

namespace lockstep::trainers {
namespace {

void Apply(const Update& update, const Config& config) {
  at::_fused_adamw_(update.weights, update.gradients, update.first_moments, update.second_moments, {}, update.steps,
                    update.learning_rate, config.beta1, config.beta2, config.weight_decay, config.epsilon,
                    /*amsgrad=*/false, /*maximize=*/false, update.divisor, update.overflowed);
}

int Moments(const Config& /*config*/) { return 2; }

const Choices<UpdateRule> kAdamW("adamw", {.apply = Apply, .moments = Moments, .counts_steps = true});

}  // namespace
}  // namespace lockstep::trainers
