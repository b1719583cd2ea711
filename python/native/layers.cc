// Lockstep's kernels as torch.ops.lockstep, for lockstep.optimize.

#include <torch/library.h>

#include "lockstep/kernels.h"

namespace lockstep::python {
namespace {

at::Tensor ChannelsLast(const at::Tensor& images) { return images.contiguous(at::MemoryFormat::ChannelsLast); }

at::Tensor Linear(const at::Tensor& input, const at::Tensor& weight, const std::optional<at::Tensor>& bias) {
  return models::Linear(input.contiguous(), weight, bias.value_or(at::Tensor()), models::Activation::kNone);
}

at::Tensor Convolve(const at::Tensor& input, const at::Tensor& weight, int64_t stride, int64_t padding) {
  return models::Convolve(ChannelsLast(input), ChannelsLast(weight), stride, padding);
}

at::Tensor BatchNorm(const at::Tensor& input, const at::Tensor& weight, const at::Tensor& bias, const at::Tensor& mean,
                     const at::Tensor& variance, bool training, double momentum, double epsilon) {
  return models::BatchNorm(input, {weight, bias, mean, variance, momentum, epsilon}, training, {},
                           models::Activation::kNone);
}

}  // namespace

TORCH_LIBRARY(lockstep, library) {
  library.def("linear", Linear);
  library.def("convolve", Convolve);
  library.def("batch_norm", BatchNorm);
  library.def("max_pool", models::MaxPool);
  library.def("average_over_pixels", models::AverageOverPixels);
}

}  // namespace lockstep::python
