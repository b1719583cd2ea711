// One matmul for each tap of the kernel, over the pixels that it meets. A 1x1 convolution is thus one matmul. Of a 3x3
// kernel on a 2x2 map, the middle tap meets four pixels of each image and a corner tap one, so the padding costs
// nothing.

#include <algorithm>
#include <vector>

#include "models/kernels/convolution/convolution.h"
#include "models/kernels/matmul/matmul.h"

namespace lockstep::models {
namespace {

// The rows that one tap's matmuls have in each tensor.
class Tap {
 public:
  Tap(const ConvolutionShape& shape, int64_t tap) : shape_(shape), tap_(tap) {
    const auto& [images, channels, filters, y, x] = shape;
    for (int64_t row = 0; row < y.outputs(); ++row) {
      for (int64_t column = 0; column < x.outputs(); ++column) {
        const int64_t top = y.Pixel(row, tap / x.kernel), left = x.Pixel(column, tap % x.kernel);
        if (!y.Holds(top) || !x.Holds(left)) continue;
        inputs_.push_back((top * x.input + left) * channels);
        outputs_.push_back((row * x.outputs() + column) * filters);
      }
    }
    RepeatForEachImage(inputs_, shape.input_values());
    RepeatForEachImage(outputs_, shape.output_values());
  }

  int64_t pixels() const { return std::ssize(inputs_); }
  Matrix Input(const float* input) const { return {Writable(input), pixels(), shape_.channels, 0, inputs_.data()}; }
  Matrix Output(const float* output) const { return {Writable(output), pixels(), shape_.filters, 0, outputs_.data()}; }
  Matrix Weight(const float* weight) const {
    return Matrix::Dense(weight, shape_.filters, shape_.taps() * shape_.channels)
        .Columns(tap_ * shape_.channels, shape_.channels);
  }

 private:
  static float* Writable(const float* values) { return const_cast<float*>(values); }

  void RepeatForEachImage(std::vector<int64_t>& offsets, int64_t image_values) const {
    const size_t count = offsets.size();
    offsets.resize(count * shape_.images);
    for (size_t i = count; i < offsets.size(); ++i) offsets[i] = offsets[i - count] + image_values;
  }

  const ConvolutionShape& shape_;
  int64_t tap_;
  std::vector<int64_t> inputs_, outputs_;
};

// Calls visit(tap, first). The middle tap comes first, as it often meets all pixels.
void ForEachTap(const ConvolutionShape& shape, const auto& visit) {
  for (int64_t i = 0; i < shape.taps(); ++i) visit(Tap(shape, (shape.taps() / 2 + i) % shape.taps()), i == 0);
}

// `part` of a tensor of `values` floats gets left * right. The first tap overwrites the tensor, and the others add.
void Contribute(const Convolution& convolution, const Matrix& left, const Matrix& right, const Matrix& part,
                int64_t values, bool first) {
  const bool overwrites = first && part.rows * part.columns == values;
  if (first && !overwrites) std::fill_n(part.data, values, 0);
  if (part.rows > 0) Multiply(convolution.kernel, left, right, part, /*add=*/!overwrites);
}

// Calls visit(first image, the convolution of a block of images), so that a block is in the cache for all its taps.
void ForEachBlock(const Convolution& convolution, const auto& visit) {
  constexpr int64_t kLeastPixels = 512;  // Fewer would not repay reading the weights.
  const int64_t most =
      convolution.taps() == 1 ? convolution.images : DivideUp(kLeastPixels, convolution.output_pixels());
  for (int64_t first = 0; first < convolution.images; first += most) {
    Convolution block = convolution;
    block.images = std::min(most, convolution.images - first);
    block.input += first * block.input_values();
    visit(first, block);
  }
}

void Forward(const Convolution& convolution, float* output) {
  ForEachBlock(convolution, [&](int64_t image, const Convolution& block) {
    ForEachTap(block, [&](const Tap& tap, bool first) {
      Contribute(block, tap.Input(block.input), tap.Weight(block.weight).t(),
                 tap.Output(output + image * block.output_values()), block.images * block.output_values(), first);
    });
  });
}

void Backward(const Convolution& convolution, const ConvolutionGradients& gradients) {
  ForEachBlock(convolution, [&](int64_t image, const Convolution& block) {
    ForEachTap(block, [&](const Tap& tap, bool first) {
      const Matrix output = tap.Output(gradients.output + image * block.output_values());
      if (gradients.input != nullptr) {
        Contribute(block, output, tap.Weight(block.weight), tap.Input(gradients.input + image * block.input_values()),
                   block.images * block.input_values(), first);
      }
      if (gradients.weight == nullptr) return;
      const Matrix weight = tap.Weight(gradients.weight);
      if (tap.pixels() > 0) return Multiply(block.kernel, output.t(), tap.Input(block.input), weight, image > 0);
      for (int64_t filter = 0; filter < weight.rows; ++filter) std::fill_n(weight.Line(filter), weight.columns, 0);
    });
  });
}

}  // namespace

const ConvolutionAlgorithm kByTaps = {Forward, Backward};

}  // namespace lockstep::models
