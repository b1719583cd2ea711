#ifndef MODELS_KERNELS_SMALL_LINEAR_H_
#define MODELS_KERNELS_SMALL_LINEAR_H_

#include <ATen/core/Tensor.h>

#include "lockstep/kernels.h"

// A linear layer's arithmetic at sizes where BLAS and LibTorch's dispatch would cost more than the matmuls.
namespace lockstep::models {

struct LinearOperands {
  at::Tensor input, weight, bias;
};

// Whether the next two take these operands, and are the faster way.
bool IsSmall(const LinearOperands& operands);

at::Tensor SmallLinear(const LinearOperands& operands, Activation activation);

// Fills those of `gradients` that are defined. `rectified` is the output if it went through ReLU, else undefined. All
// tensors are contiguous.
void SmallLinearBackward(const LinearOperands& operands, const at::Tensor& rectified, const at::Tensor& gradient,
                         const LinearOperands& gradients);

}  // namespace lockstep::models

#endif  // MODELS_KERNELS_SMALL_LINEAR_H_
