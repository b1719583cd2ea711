#include "trainers/optim/optimizer.h"

#include <ATen/core/grad_mode.h>
#include <ATen/ops/_amp_foreach_non_finite_check_and_unscale.h>
#include <ATen/ops/_amp_update_scale.h>
#include <ATen/ops/zeros.h>

#include <algorithm>

namespace lockstep::trainers {
namespace {

// The defaults of PyTorch's GradScaler.
constexpr double kFirstLossScale = 65536, kScaleGrowth = 2, kScaleBackoff = 0.5;
constexpr int64_t kStepsBeforeGrowth = 2000;

std::optional<at::Tensor> IfDefined(const at::Tensor& tensor) {
  return tensor.defined() ? std::optional(tensor) : std::nullopt;
}

// Spares a small model's step the views.
at::Tensor PartOf(const Flat& flat, const Extent& extent) {
  return extent.count == flat[extent.segment].numel() ? flat[extent.segment] : extent.Of(flat);
}

}  // namespace

bool HasInertia(const Config& config) { return UpdateRuleOf(config).moments(config) > 0 || config.weight_decay != 0; }

Optimizer::Optimizer(const FlatLayout& layout, const Flat& gradients, const Config& config, bool may_skip,
                     const std::function<bool(const at::Tensor&)>& owns)
    : layout_(layout), gradients_(gradients), config_(config), rule_(UpdateRuleOf(config)), weights_(layout.Flatten()) {
  const auto scalar = [&](at::ScalarType dtype) {
    return at::zeros({}, at::TensorOptions(layout.device()).dtype(dtype));
  };
  learning_rate_ = scalar(at::kFloat);
  std::vector<int64_t> counts(weights_.size());
  for (int i = layout.size() - 1; i >= 0; --i) {
    const auto& [segment, offset, count] = layout.extent(i);
    if (!owns || owns(layout.parameter(i)))
      own_[i] = {segment, std::exchange(counts[segment], counts[segment] + count), count};
  }
  moments_.resize(rule_.moments(config));
  for (Flat& moment : moments_) {
    for (size_t segment = 0; segment < counts.size(); ++segment)
      moment.push_back(weights_[segment].new_zeros(counts[segment]));
  }
  if (rule_.counts_steps) {
    steps_ = scalar(at::kFloat);
    if (may_skip) skipped_steps_ = at::zeros({layout.size()}, steps_.options());
  }
  if (config.clip_norm > 0) gradient_views_ = layout.Views(gradients);
  if (config.precision == "fp16") {
    loss_scale_ = scalar(at::kFloat).fill_(kFirstLossScale);
    steps_since_overflow_ = scalar(at::kInt);
    overflowed_ = scalar(at::kFloat);
  }
}

void Optimizer::SetLearningRate(double learning_rate) {
  if (std::exchange(learning_rate_value_, learning_rate) != learning_rate) learning_rate_.fill_(learning_rate);
}

at::Tensor Optimizer::ClippingDivisor() const {
  return NormOfAll(gradient_views_).add_(1e-6).div_(config_.clip_norm).clamp_min_(1);
}

std::vector<Update> Optimizer::Divide(std::span<const uint8_t> unused) const {
  std::vector<Update> by_segment(weights_.size());
  const auto add = [&](const Extent& whole, const Extent& packed, const at::Tensor& steps) {
    Update& update = by_segment[whole.segment];
    update.weights.push_back(PartOf(weights_, whole));
    update.gradients.push_back(PartOf(gradients_, whole));
    if (!moments_.empty()) update.first_moments.push_back(PartOf(moments_[0], packed));
    if (moments_.size() > 1) update.second_moments.push_back(PartOf(moments_[1], packed));
    update.steps.push_back(steps);
  };
  if (!skipped_steps_.defined() && std::ranges::count(unused, 1) == 0 && std::ssize(own_) == layout_.size()) {
    for (int segment = 0; segment < std::ssize(weights_); ++segment) {
      const Extent all{segment, 0, weights_[segment].numel()};
      add(all, all, steps_);
    }
  } else {
    const at::Tensor steps = skipped_steps_.defined() ? steps_.sub(skipped_steps_) : at::Tensor();
    for (const auto& [i, packed] : own_) {
      if (unused.empty() || !unused[i]) add(layout_.extent(i), packed, steps.defined() ? steps[i] : steps_);
    }
  }
  std::erase_if(by_segment, [](const Update& update) { return update.weights.empty(); });
  return by_segment;
}

void Optimizer::CountSkipped(std::span<const uint8_t> unused) {
  for (size_t i = 0; i < unused.size(); ++i) {
    if (!unused[i]) continue;
    const at::Tensor skipped = skipped_steps_[i].add_(1);
    if (loss_scale_.defined()) skipped.sub_(overflowed_);
  }
}

void Optimizer::Step(std::span<const uint8_t> unused) {
  const at::NoGradGuard no_grad;
  if (loss_scale_.defined())
    at::_amp_foreach_non_finite_check_and_unscale_(gradients_, overflowed_.zero_(), loss_scale_.reciprocal());
  const std::optional<at::Tensor> divisor = config_.clip_norm > 0 ? std::optional(ClippingDivisor()) : std::nullopt;
  if (rule_.counts_steps) steps_.add_(1);
  for (Update& update : Divide(unused)) {
    update.learning_rate = learning_rate_;
    update.divisor = divisor;
    update.overflowed = IfDefined(overflowed_);
    rule_.Apply(update, config_);
  }
  if (skipped_steps_.defined()) CountSkipped(unused);
  if (!loss_scale_.defined()) return;
  if (rule_.counts_steps) steps_.sub_(overflowed_);
  at::_amp_update_scale_(loss_scale_, steps_since_overflow_, overflowed_, kScaleGrowth, kScaleBackoff,
                         kStepsBeforeGrowth);
}

std::vector<models::NamedTensor> Optimizer::Counters() const {
  std::vector<models::NamedTensor> counters = {{"steps", steps_},
                                               {"skipped_steps", skipped_steps_},
                                               {"loss_scale", loss_scale_},
                                               {"steps_since_overflow", steps_since_overflow_}};
  std::erase_if(counters, [](const models::NamedTensor& named) { return !named.tensor.defined(); });
  return counters;
}

std::vector<at::Tensor> Optimizer::FlatState() const {
  std::vector<at::Tensor> state;
  for (const Flat& moment : moments_) state.insert(state.end(), moment.begin(), moment.end());
  for (const models::NamedTensor& counter : Counters()) state.push_back(counter.tensor);
  return state;
}

std::vector<models::NamedTensor> Optimizer::NamedState() const {
  std::vector<models::NamedTensor> state = Counters();
  for (const auto& [i, packed] : own_) {
    for (size_t order = 0; const Flat& moment : moments_) {
      state.push_back({(order++ == 0 ? "first_moment/" : "second_moment/") + layout_.name(i),
                       layout_.ShapedLike(packed.Of(moment), i)});
    }
  }
  return state;
}

}  // namespace lockstep::trainers
