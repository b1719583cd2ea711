#include "lockstep/layers.h"

#include <ATen/ops/ones.h>
#include <ATen/ops/zeros.h>

#include <cmath>

#include "models/kernels/batch_counts.h"
#include "models/kernels/draws.h"

namespace lockstep::models {
namespace {

// PyTorch's default, kaiming_uniform_(a = sqrt(5)), rounded step by step as there.
at::Tensor DefaultWeights(at::IntArrayRef sizes) {
  const double slope = std::sqrt(5.0), gain = std::sqrt(2 / (1 + slope * slope));
  const double bound = std::sqrt(3.0) * (gain / std::sqrt(c10::multiply_integers(sizes.slice(1))));
  return DrawUniform(sizes, -bound, bound);
}

}  // namespace

LinearLayer::LinearLayer(int64_t inputs, int64_t outputs) {
  weight = register_parameter("weight", DefaultWeights({outputs, inputs}));
  const double bound = 1 / std::sqrt(inputs);
  bias = register_parameter("bias", DrawUniform({outputs}, -bound, bound));
}

at::Tensor LinearLayer::forward(const at::Tensor& input, Activation activation) const {
  return Linear(input, weight, bias, activation);
}

ConvolutionLayer::ConvolutionLayer(int64_t inputs, int64_t outputs, int64_t size, int64_t stride) : stride_(stride) {
  weight = register_parameter("weight",
                              DefaultWeights({outputs, inputs, size, size}).contiguous(at::MemoryFormat::ChannelsLast));
}

at::Tensor ConvolutionLayer::forward(const at::Tensor& input) const {
  return Convolve(input, weight, stride_, weight.size(2) / 2);
}

BatchNormLayer::BatchNormLayer(int64_t channels, ReplicaGather gather) : gather_(std::move(gather)) {
  state_.weight = register_parameter("weight", at::ones({channels}));
  state_.bias = register_parameter("bias", at::zeros({channels}));
  state_.running_mean = register_buffer("running_mean", at::zeros({channels}));
  state_.running_var = register_buffer("running_var", at::ones({channels}));
  batches_tracked_ = register_buffer("num_batches_tracked", at::zeros({}, at::kLong));
}

at::Tensor BatchNormLayer::forward(const at::Tensor& input, Activation activation, const at::Tensor& residual) {
  if (is_training()) BatchCounts::Count(batches_tracked_);
  if (is_training() && gather_) return AddAndActivate(SyncBatchNorm(input, state_, gather_), residual, activation);
  return BatchNorm(input, state_, is_training(), residual, activation);
}

}  // namespace lockstep::models
