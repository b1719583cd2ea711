#ifndef MODELS_KERNELS_KERNEL_SUPPORT_H_
#define MODELS_KERNELS_KERNEL_SUPPORT_H_

#include <ATen/EmptyTensor.h>
#include <ATen/core/Tensor.h>
#include <c10/core/impl/LocalDispatchKeySet.h>
#include <torch/csrc/autograd/custom_function.h>

#include "base/vectorized.h"

namespace lockstep::models {

using torch::autograd::AutogradContext;
using torch::autograd::variable_list;

inline constexpr at::MemoryFormat kChannelsLast = at::MemoryFormat::ChannelsLast;

// A float32 CPU tensor, outside autocast.
inline bool IsPlainFloat(const at::Tensor& tensor) {
  return tensor.is_cpu() && tensor.scalar_type() == at::kFloat && tensor.layout() == at::kStrided &&
         tensor.numel() > 0 && c10::impl::tls_is_dispatch_key_excluded(c10::DispatchKey::AutocastCPU);
}

inline bool IsPlainImage(const at::Tensor& tensor) {
  return IsPlainFloat(tensor) && tensor.dim() == 4 && tensor.is_contiguous(kChannelsLast);
}

// at::empty, without the trip through the dispatcher.
inline at::Tensor NewFloats(at::IntArrayRef sizes) { return at::detail::empty_cpu(sizes, at::kFloat); }

inline void RefuseSecondDerivative() {
  TORCH_CHECK(!at::GradMode::is_enabled(), "Lockstep's layers can't be differentiated twice. Use torch::nn's.");
}

}  // namespace lockstep::models

#endif  // MODELS_KERNELS_KERNEL_SUPPORT_H_
