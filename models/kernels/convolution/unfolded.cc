// Copies the pixels under each output's kernel into a row (im2col), and multiplies by the weights. With few channels,
// as in a model's first layer, a single tap is too short a sum for a matmul.

#include <ATen/Parallel.h>

#include <algorithm>

#include "models/kernels/convolution/convolution.h"
#include "models/kernels/matmul/float_buffer.h"
#include "models/kernels/matmul/matmul.h"

namespace lockstep::models {
namespace {

constexpr int64_t kBlockValues = 1 << 17;

// Fills `patches` for one row of outputs, counted through all images.
void UnfoldRow(const Convolution& convolution, int64_t row, float* patches) {
  const auto& [images, channels, filters, y, x] = static_cast<const ConvolutionShape&>(convolution);
  const float* image = convolution.input + row / y.outputs() * convolution.input_values();
  std::fill_n(patches, x.outputs() * convolution.taps() * channels, 0);
  for (int64_t tap = 0; tap < y.kernel; ++tap) {
    const int64_t top = y.Pixel(row % y.outputs(), tap);
    for (int64_t column = 0, columns = y.Holds(top) ? x.outputs() : 0; column < columns; ++column) {
      const int64_t left = x.Pixel(column, 0), begin = std::max<int64_t>(left, 0);
      const int64_t end = std::min(left + x.kernel, x.input);
      if (begin >= end) continue;
      std::copy_n(image + (top * x.input + begin) * channels, (end - begin) * channels,
                  patches + (column * convolution.taps() + tap * x.kernel + begin - left) * channels);
    }
  }
}

// Calls visit(first output pixel, its and the next ones' patches).
void ForEachBlock(const Convolution& convolution, const auto& visit) {
  const int64_t length = convolution.taps() * convolution.channels, columns = convolution.x.outputs();
  const int64_t rows = convolution.images * convolution.y.outputs();
  const int64_t block_rows = DivideUp(kBlockValues, columns * length);
  const FloatBuffer patches(block_rows * columns * length);
  for (int64_t first = 0; first < rows; first += block_rows) {
    const int64_t count = std::min(block_rows, rows - first);
    at::parallel_for(0, count, 1, [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) UnfoldRow(convolution, first + i, patches.data() + i * columns * length);
    });
    visit(first * columns, Matrix::Dense(patches.data(), count * columns, length));
  }
}

void Forward(const Convolution& convolution, float* output) {
  const int64_t filters = convolution.filters;
  ForEachBlock(convolution, [&](int64_t first, const Matrix& patches) {
    Multiply(convolution.kernel, patches, Matrix::Dense(convolution.weight, filters, patches.columns).t(),
             Matrix::Dense(output + first * filters, patches.rows, filters));
  });
}

void Backward(const Convolution& convolution, const ConvolutionGradients& gradients) {
  if (gradients.input != nullptr) kByTaps.backward(convolution, {gradients.output, gradients.input, nullptr});
  if (gradients.weight == nullptr) return;
  const int64_t filters = convolution.filters;
  ForEachBlock(convolution, [&](int64_t first, const Matrix& patches) {
    Multiply(convolution.kernel, Matrix::Dense(gradients.output + first * filters, patches.rows, filters).t(), patches,
             Matrix::Dense(gradients.weight, filters, patches.columns), /*add=*/first > 0);
  });
}

}  // namespace

const ConvolutionAlgorithm kUnfolded = {Forward, Backward};

}  // namespace lockstep::models
