#ifndef MODELS_KERNELS_MATMUL_MATMUL_H_
#define MODELS_KERNELS_MATMUL_MATMUL_H_

#include "models/kernels/matmul/matrix.h"
#include "models/kernels/matmul/micro_kernel.h"

namespace lockstep::models {

// result = left * right, or += with `add`. `result` is not transposed, and no matrix is empty. A bfloat16 micro-kernel
// rounds the factors, and adds in float32. It uses LibTorch's threads, whose number changes no bit.
void Multiply(const MicroKernel& kernel, const Matrix& left, const Matrix& right, const Matrix& result,
              bool add = false);

}  // namespace lockstep::models

#endif  // MODELS_KERNELS_MATMUL_MATMUL_H_
