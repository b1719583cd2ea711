// A linear layer and its activation as one autograd node, which writes its gradients where they are wanted.

#include <ATen/ops/linear.h>

#include <algorithm>

#include "lockstep/kernels.h"
#include "models/kernels/gradient_receiver.h"
#include "models/kernels/kernel_choice.h"
#include "models/kernels/kernel_support.h"
#include "models/kernels/matmul/float_buffer.h"
#include "models/kernels/matmul/matmul.h"

namespace lockstep::models {
namespace {

Matrix MatrixOf(const at::Tensor& tensor) { return Matrix::Dense(FloatsOf(tensor), tensor.size(0), tensor.size(1)); }

// `output` may be `products`.
LOCKSTEP_VECTORIZED void AddBias(const Matrix products, const float* bias, bool rectify, float* output) {
  const int64_t down = products.transposed ? 1 : products.stride, across = products.transposed ? products.stride : 1;
  for (int64_t row = 0; row < products.rows; ++row, output += products.columns) {
#pragma omp simd
    for (int64_t i = 0; i < products.columns; ++i) {
      const float sum = products.data[row * down + i * across] + bias[i];
      output[i] = rectify && sum < 0 ? 0 : sum;
    }
  }
}

LOCKSTEP_VECTORIZED void KeepWhereActive(const float* gradient, const float* rectified, int64_t count, float* kept) {
#pragma omp simd
  for (int64_t i = 0; i < count; ++i) {
    const float value = gradient[i];
    kept[i] = rectified[i] <= 0 ? 0 : value;
  }
}

LOCKSTEP_VECTORIZED void SumRows(const Matrix values, float* sums) {
  std::fill_n(sums, values.columns, 0);
  for (int64_t row = 0; row < values.rows; ++row) {
    const float* line = values.Line(row);
#pragma omp simd
    for (int64_t i = 0; i < values.columns; ++i) sums[i] += line[i];
  }
}

void Forward(const MicroKernel& kernel, const Matrix& input, const Matrix& weight, const float* bias, bool rectify,
             const Matrix& output) {
  if (2 * input.rows > weight.rows || 2 * input.rows > weight.columns) {
    Multiply(kernel, input, weight.t(), output);
    return AddBias(output, bias, rectify, output.data);
  }
  // The right factor gets copied, and a small batch is less to copy than the weights.
  const FloatBuffer memory(weight.rows * input.rows);
  const Matrix transposed = Matrix::Dense(memory.data(), weight.rows, input.rows);
  Multiply(kernel, weight, input.t(), transposed);
  AddBias(transposed.t(), bias, rectify, output.data);
}

std::vector<at::Tensor> Backward(const MicroKernel& kernel, const BackwardInputs& in) {
  const at::Tensor &input = in.saved[0], &weight = in.saved[1], &bias = in.saved[2], &rectified = in.saved[3];
  const at::Tensor gradient = in.gradient.contiguous();
  const FloatBuffer kept(rectified.defined() ? gradient.numel() : 0);
  Matrix passed = MatrixOf(gradient);
  if (rectified.defined())
    KeepWhereActive(std::exchange(passed.data, kept.data()), FloatsOf(rectified), gradient.numel(), kept.data());
  std::vector<at::Tensor> results(3);
  if (in.needed[0]) Multiply(kernel, passed, MatrixOf(weight), MatrixOf(results[0] = NewFloats(input.sizes())));
  if (in.needed[1]) Multiply(kernel, passed.t(), MatrixOf(input), MatrixOf(results[1] = NewGradientOf(weight)));
  if (in.needed[2]) SumRows(passed, FloatsOf(results[2] = NewGradientOf(bias)));
  return results;
}

bool IsDense(const at::Tensor& tensor, int64_t dimensions) {
  return IsPlainFloat(tensor) && tensor.dim() == dimensions && tensor.is_contiguous();
}

}  // namespace

at::Tensor Linear(const at::Tensor& input, const at::Tensor& weight, const at::Tensor& bias, Activation activation) {
  const MicroKernel* kernel = ChooseMicroKernel();
  if (kernel == nullptr || !IsDense(input, 2) || !IsDense(weight, 2) || input.size(1) != weight.size(1) ||
      (bias.defined() && (!IsDense(bias, 1) || bias.size(0) != weight.size(0)))) {
    return AddAndActivate(at::linear(input, weight, bias), {}, activation);
  }
  const bool rectify = activation == Activation::kRelu;
  const at::Tensor output = NewFloats({input.size(0), weight.size(0)});
  const std::vector<float> zeros(bias.defined() ? 0 : weight.size(0));
  Forward(*kernel, MatrixOf(input), MatrixOf(Readable(weight)),
          bias.defined() ? FloatsOf(Readable(bias)) : zeros.data(), rectify, MatrixOf(output));
  return Differentiable("Linear", output, {input, weight, bias}, {input, weight, bias, rectify ? output : at::Tensor()},
                        [kernel](const BackwardInputs& in) { return Backward(*kernel, in); });
}

}  // namespace lockstep::models
