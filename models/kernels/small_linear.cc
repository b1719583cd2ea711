// The matmuls run on oneDNN's micro-kernel, which LibTorch generates for the CPU at hand. It takes only row-major
// factors, so the forward pass computes output' = weight * input': that transposes the batch, not the larger weights.

#include "models/kernels/small_linear.h"

#include <ATen/Parallel.h>
#include <ATen/native/CPUBlas.h>
#include <xmmintrin.h>

#include <algorithm>

#include "models/kernels/kernel_support.h"

namespace lockstep::models {
namespace {

// The micro-kernel does no cache blocking, so it gets only factors that fit a 1 MiB cache.
constexpr int64_t kMostRows = 256;
constexpr int64_t kMostInputValues = 1 << 17;
constexpr int64_t kMostWeights = 1 << 18;

// result[rows, columns] = left[rows, inner] * right[inner, columns]
void Multiply(const float* left, const float* right, int64_t rows, int64_t inner, int64_t columns, float* result) {
  at::native::cpublas::brgemm(rows, columns, inner, inner, columns, columns, /*add_C=*/false, left, right, result);
}

void Transpose(const float* from, int64_t rows, int64_t columns, float* to) {
  const int64_t block_rows = rows / 4 * 4, block_columns = columns / 4 * 4;
  for (int64_t column = 0; column < block_columns; column += 4) {
    for (int64_t row = 0; row < block_rows; row += 4) {
      const float* in = from + row * columns + column;
      __m128 a = _mm_loadu_ps(in), b = _mm_loadu_ps(in + columns);
      __m128 c = _mm_loadu_ps(in + 2 * columns), d = _mm_loadu_ps(in + 3 * columns);
      _MM_TRANSPOSE4_PS(a, b, c, d);
      float* out = to + column * rows + row;
      _mm_storeu_ps(out, a);
      _mm_storeu_ps(out + rows, b);
      _mm_storeu_ps(out + 2 * rows, c);
      _mm_storeu_ps(out + 3 * rows, d);
    }
  }
  for (int64_t row = 0; row < rows; ++row) {
    for (int64_t column = row < block_rows ? block_columns : 0; column < columns; ++column)
      to[column * rows + row] = from[row * columns + column];
  }
}

LOCKSTEP_VECTORIZED void AddBias(const float* bias, int64_t rows, int64_t columns, bool rectify, float* values) {
  for (int64_t row = 0; row < rows; ++row, values += columns) {
#pragma omp simd
    for (int64_t i = 0; i < columns; ++i) {
      const float sum = values[i] + bias[i];
      values[i] = rectify && sum < 0 ? 0 : sum;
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

LOCKSTEP_VECTORIZED void SumRows(const float* values, int64_t rows, int64_t columns, float* sums) {
  std::fill_n(sums, columns, 0);
  for (int64_t row = 0; row < rows; ++row, values += columns) {
#pragma omp simd
    for (int64_t i = 0; i < columns; ++i) sums[i] += values[i];
  }
}

}  // namespace

bool IsSmall(const LinearOperands& operands) {
  const auto& [input, weight, bias] = operands;
  const auto dense = [](const at::Tensor& tensor, int64_t dimensions) {
    return tensor.defined() && IsPlainFloat(tensor) && tensor.dim() == dimensions && tensor.is_contiguous();
  };
  return dense(input, 2) && dense(weight, 2) && dense(bias, 1) && input.size(1) == weight.size(1) &&
         bias.size(0) == weight.size(0) && input.size(0) <= kMostRows && input.numel() <= kMostInputValues &&
         weight.numel() <= kMostWeights && at::get_num_threads() == 1;
}

at::Tensor SmallLinear(const LinearOperands& operands, Activation activation) {
  const int64_t batch = operands.input.size(0), inputs = operands.input.size(1), outputs = operands.weight.size(0);
  at::Tensor output = NewFloats({batch, outputs});
  const at::Tensor scratch = NewFloats({inputs + outputs, batch});
  float *input_t = scratch.data_ptr<float>(), *output_t = input_t + inputs * batch;
  Transpose(operands.input.const_data_ptr<float>(), batch, inputs, input_t);
  Multiply(operands.weight.const_data_ptr<float>(), input_t, outputs, inputs, batch, output_t);
  Transpose(output_t, outputs, batch, output.data_ptr<float>());
  AddBias(operands.bias.const_data_ptr<float>(), batch, outputs, activation == Activation::kRelu,
          output.data_ptr<float>());
  return output;
}

void SmallLinearBackward(const LinearOperands& operands, const at::Tensor& rectified, const at::Tensor& gradient,
                         const LinearOperands& gradients) {
  const int64_t batch = operands.input.size(0), inputs = operands.input.size(1), outputs = operands.weight.size(0);
  const at::Tensor scratch = NewFloats({2, batch, outputs});
  float *kept = scratch.data_ptr<float>(), *transposed = kept + batch * outputs;
  const float* values = gradient.const_data_ptr<float>();
  if (rectified.defined()) {
    KeepWhereActive(values, rectified.const_data_ptr<float>(), batch * outputs, kept);
    values = kept;
  }
  if (gradients.input.defined()) {
    Multiply(values, operands.weight.const_data_ptr<float>(), batch, outputs, inputs,
             gradients.input.data_ptr<float>());
  }
  if (gradients.weight.defined()) {
    Transpose(values, batch, outputs, transposed);
    Multiply(transposed, operands.input.const_data_ptr<float>(), outputs, batch, inputs,
             gradients.weight.data_ptr<float>());
  }
  if (gradients.bias.defined()) SumRows(values, batch, outputs, gradients.bias.data_ptr<float>());
}

}  // namespace lockstep::models
