#ifndef TRAINERS_OPTIM_UPDATE_RULE_H_
#define TRAINERS_OPTIM_UPDATE_RULE_H_

#include <ATen/core/Tensor.h>

#include <optional>
#include <vector>

#include "trainers/settings/choices.h"
#include "trainers/settings/config.h"

namespace lockstep::trainers {

// One update of tensors that have one dtype. Its scalars are on the device, so that a CUDA graph sees them change.
struct Update {
  std::vector<at::Tensor> weights, gradients, first_moments, second_moments;
  std::vector<at::Tensor> steps;  // How many each has taken, with this one.
  at::Tensor learning_rate;
  std::optional<at::Tensor> divisor;     // Of the gradients, for clipping.
  std::optional<at::Tensor> overflowed;  // If 1, nothing may change.
};

// Some float32 values of an Update on the CPU.
struct UpdateOnCpu {
  float *weights, *gradients, *first_moments, *second_moments;  // Moments that the rule doesn't keep are null.
  int64_t count;
  float learning_rate, scale;  // The gradients are multiplied by `scale`.
  double steps;
};

// A value of the setting `optimizer`. Each file in rules/ adds one to Choices<UpdateRule>.
struct UpdateRule {
  // For float32 on the CPU. It rounds each operation by itself, so no bit depends on the vector width or the threads.
  void (*apply_on_cpu)(UpdateOnCpu update, const Config& config);
  void (*apply_elsewhere)(const Update& update, const Config& config);
  // How many values it keeps for each weight: 0, 1 or 2. They start at zero.
  int (*moments)(const Config& config);
  bool counts_steps = false;

  void Apply(const Update& update, const Config& config) const;
};

// The 2-norm of all values as a float32 scalar, from whole tensors' sums in their order.
at::Tensor NormOfAll(at::TensorList tensors);

inline const UpdateRule& UpdateRuleOf(const Config& config) { return Choices<UpdateRule>::Get(config.optimizer); }

}  // namespace lockstep::trainers

#endif  // TRAINERS_OPTIM_UPDATE_RULE_H_
