#include "trainers/optimizer.h"

#include <ATen/core/grad_mode.h>
#include <ATen/ops/_amp_foreach_non_finite_check_and_unscale.h>
#include <ATen/ops/_amp_update_scale.h>
#include <ATen/ops/_foreach_norm.h>
#include <ATen/ops/_fused_adamw.h>
#include <ATen/ops/_fused_sgd.h>
#include <ATen/ops/stack.h>
#include <ATen/ops/zeros.h>

namespace lockstep::trainers {
namespace {

// The defaults of PyTorch's GradScaler.
constexpr double kFirstLossScale = 65536, kScaleGrowth = 2, kScaleBackoff = 0.5;
constexpr int64_t kStepsBeforeGrowth = 2000;

std::optional<at::Tensor> IfDefined(const at::Tensor& tensor) {
  return tensor.defined() ? std::optional(tensor) : std::nullopt;
}

}  // namespace

Optimizer::Optimizer(const FlatLayout& layout, const Flat& gradients, const OptimizerOptions& options)
    : layout_(layout), gradients_(gradients), options_(options), weights_(layout.Flatten()) {
  const auto scalar = [&](at::ScalarType dtype) {
    return at::zeros({}, at::TensorOptions(layout.device()).dtype(dtype));
  };
  rate_ = scalar(at::kFloat);
  if (options.adamw || options.momentum != 0) first_moment_ = layout.Zeros();
  if (options.adamw) {
    second_moment_ = layout.Zeros();
    steps_ = scalar(at::kFloat);
  }
  if (options.clip_norm > 0) gradient_views_ = layout.Views(gradients);
  if (options.loss_scaling) {
    loss_scale_ = scalar(at::kFloat).fill_(kFirstLossScale);
    steps_since_overflow_ = scalar(at::kInt);
    overflowed_ = scalar(at::kFloat);
  }
}

void Optimizer::SetRate(double rate) {
  if (std::exchange(rate_value_, rate) != rate) rate_.fill_(rate);
}

// Whole tensors' norms in the parameters' order, so that buckets play no part.
at::Tensor Optimizer::ClippingDivisor() const {
  const at::Tensor norm = at::stack(at::_foreach_norm(gradient_views_, 2)).norm().to(at::kFloat);
  return norm.add_(1e-6).div_(options_.clip_norm).clamp_min_(1);
}

void Optimizer::Step() {
  const at::NoGradGuard no_grad;
  if (options_.loss_scaling)
    at::_amp_foreach_non_finite_check_and_unscale_(gradients_, overflowed_.zero_(), loss_scale_.reciprocal());
  const std::optional<at::Tensor> divisor = options_.clip_norm > 0 ? std::optional(ClippingDivisor()) : std::nullopt;
  if (options_.adamw) steps_.add_(1);
  for (size_t i = 0; i < weights_.size(); ++i) {
    if (options_.adamw) {
      at::_fused_adamw_(weights_[i], gradients_[i], first_moment_[i], second_moment_[i], {}, steps_, rate_,
                        options_.beta1, options_.beta2, options_.weight_decay, options_.epsilon, /*amsgrad=*/false,
                        /*maximize=*/false, divisor, IfDefined(overflowed_));
    } else {
      // Momentum that starts at zero makes the first step like any other.
      const at::TensorList momentum = first_moment_.empty() ? at::TensorList() : at::TensorList(first_moment_[i]);
      at::_fused_sgd_(weights_[i], gradients_[i], momentum, options_.weight_decay, options_.momentum, rate_,
                      /*dampening=*/0, options_.nesterov, /*maximize=*/false, /*is_first_step=*/false, divisor,
                      IfDefined(overflowed_));
    }
  }
  if (!options_.loss_scaling) return;
  if (options_.adamw) steps_.sub_(overflowed_);
  at::_amp_update_scale_(loss_scale_, steps_since_overflow_, overflowed_, kScaleGrowth, kScaleBackoff,
                         kStepsBeforeGrowth);
}

std::vector<models::NamedTensor> Optimizer::Scalars() const {
  std::vector<models::NamedTensor> scalars = {
      {"steps", steps_}, {"loss_scale", loss_scale_}, {"steps_since_overflow", steps_since_overflow_}};
  std::erase_if(scalars, [](const models::NamedTensor& named) { return !named.tensor.defined(); });
  return scalars;
}

std::vector<at::Tensor> Optimizer::FlatState() const {
  std::vector<at::Tensor> state = first_moment_;
  state.insert(state.end(), second_moment_.begin(), second_moment_.end());
  for (const models::NamedTensor& scalar : Scalars()) state.push_back(scalar.tensor);
  return state;
}

std::vector<models::NamedTensor> Optimizer::NamedState() const {
  std::vector<models::NamedTensor> state = Scalars();
  for (int i = 0; i < layout_.size(); ++i) {
    if (!first_moment_.empty()) state.push_back({"first_moment/" + layout_.name(i), layout_.View(first_moment_, i)});
    if (!second_moment_.empty()) state.push_back({"second_moment/" + layout_.name(i), layout_.View(second_moment_, i)});
  }
  return state;
}

}  // namespace lockstep::trainers
