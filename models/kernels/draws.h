#ifndef MODELS_KERNELS_DRAWS_H_
#define MODELS_KERNELS_DRAWS_H_

#include <ATen/core/Tensor.h>

// Row-major float32 tensors from LibTorch's generator for the CPU. They have the values that PyTorch 2.10 draws under
// AVX2, whatever the vector width and the release.
namespace lockstep::models {

at::Tensor DrawUniform(at::IntArrayRef sizes, float least, float most);

// With the mean 0. There are at least 16 values.
at::Tensor DrawNormal(at::IntArrayRef sizes, float deviation);

}  // namespace lockstep::models

#endif  // MODELS_KERNELS_DRAWS_H_
