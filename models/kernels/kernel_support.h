#ifndef MODELS_KERNELS_KERNEL_SUPPORT_H_
#define MODELS_KERNELS_KERNEL_SUPPORT_H_

#include <ATen/EmptyTensor.h>
#include <ATen/core/Tensor.h>

#include "base/vectorized.h"
#include "models/kernels/kernel_node.h"
#include "models/sharded.h"

namespace lockstep::models {

inline constexpr at::MemoryFormat kChannelsLast = at::MemoryFormat::ChannelsLast;

// A float32 CPU tensor.
inline bool IsPlainFloat(const at::Tensor& tensor) {
  return tensor.defined() && tensor.is_cpu() && tensor.scalar_type() == at::kFloat && tensor.layout() == at::kStrided &&
         tensor.numel() > 0;
}

inline bool IsPlainImage(const at::Tensor& tensor) {
  return IsPlainFloat(tensor) && tensor.dim() == 4 && tensor.is_contiguous(kChannelsLast);
}

// at::empty, without the trip through the dispatcher. Four dimensions are channels-last.
inline at::Tensor NewFloats(at::IntArrayRef sizes) {
  return at::detail::empty_cpu(sizes, at::kFloat, /*pin_memory=*/false,
                               sizes.size() == 4 ? kChannelsLast : at::MemoryFormat::Contiguous);
}

// Null if it is undefined.
inline float* FloatsOf(const at::Tensor& tensor) { return tensor.defined() ? tensor.data_ptr<float>() : nullptr; }

}  // namespace lockstep::models

#endif  // MODELS_KERNELS_KERNEL_SUPPORT_H_
