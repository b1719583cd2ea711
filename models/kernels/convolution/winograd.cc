// Winograd's F(4x4, 3x3), after Lavin and Gray, "Fast Algorithms for Convolutional Neural Networks". A tile of 4x4
// outputs depends on 6x6 inputs. Transformed, those and the 3x3 taps become 36 points each, and the outputs are a
// transform of their products: 36 multiplications in place of 144. Over all tiles, channels and filters, each point is
// one matmul. The backward pass takes the same steps transposed.

#include <ATen/Parallel.h>

#include <algorithm>
#include <optional>
#include <vector>

#include "models/kernels/convolution/convolution.h"
#include "models/kernels/convolution/winograd_transforms.h"
#include "models/kernels/matmul/float_buffer.h"
#include "models/kernels/matmul/matmul.h"

namespace lockstep::models {
namespace {

using winograd::kInputs;
using winograd::kOutputs;
using winograd::kPoints;
using winograd::Square;

// Fewer would not repay reading the weights, and more would leave the cache.
constexpr int64_t kLeastBlockTiles = 128;

// A matrix for each point, with a row for each tile or filter.
class Planes {
 public:
  Planes(int64_t rows, int64_t columns)
      : columns_(columns), stride_(DivideUp(rows * columns, 32) * 32 + 16), memory_(kPoints * stride_) {}

  Matrix At(int64_t point, int64_t rows) const {
    return Matrix::Dense(memory_.data() + point * stride_, rows, columns_);
  }
  Square Row(int64_t row) const {
    Square points;
    for (int point = 0; point < kPoints; ++point) points[point] = memory_.data() + point * stride_ + row * columns_;
    return points;
  }

 private:
  int64_t columns_, stride_;  // An odd number of cache lines, so that the planes fall into different sets.
  FloatBuffer memory_;
};

// The squares of pixels that the tiles have in the inputs, or in the outputs.
struct Tiling {
  int64_t height, width, channels, side, padding, tile_rows, tile_columns;

  int64_t tiles() const { return tile_rows * tile_columns; }  // Of an image.
  int64_t values() const { return height * width * channels; }

  // Neighbouring tiles share inputs, and no two of one colour do.
  static constexpr int kColours = 4;
  int ColourOf(int64_t tile) const { return tile % tiles() / tile_columns % 2 * 2 + tile % tile_columns % 2; }

  // Calls visit(tile, its pixels) for some images' tiles. Pixels beyond the edge start as zeros, and are thrown away.
  void ForEach(const float* images, int64_t count, const auto& visit, std::optional<int> colour = {}) const {
    at::parallel_for(0, count * tiles(), 1, [&](int64_t begin, int64_t end) {
      std::vector<float> beyond(channels);
      Square pixels;
      for (int64_t tile = begin; tile < end; ++tile) {
        if (colour && ColourOf(tile) != colour) continue;
        float* image = const_cast<float*>(images) + tile / tiles() * values();
        const int64_t top = tile % tiles() / tile_columns * kOutputs - padding;
        const int64_t left = tile % tile_columns * kOutputs - padding;
        for (int64_t y = top, i = 0; y < top + side; ++y) {
          for (int64_t x = left; x < left + side; ++x) {
            const bool inside = y >= 0 && y < height && x >= 0 && x < width;
            pixels[i++] = inside ? image + (y * width + x) * channels : beyond.data();
          }
        }
        visit(tile, pixels);
      }
    });
  }
};

class Winograd {
 public:
  explicit Winograd(const Convolution& convolution)
      : convolution_(convolution),
        channels_(convolution.channels),
        filters_(convolution.filters),
        outputs_{convolution.y.outputs(),
                 convolution.x.outputs(),
                 filters_,
                 kOutputs,
                 0,
                 DivideUp(convolution.y.outputs(), kOutputs),
                 DivideUp(convolution.x.outputs(), kOutputs)},
        inputs_{convolution.y.input, convolution.x.input,  channels_, kInputs, convolution.y.padding,
                outputs_.tile_rows,  outputs_.tile_columns},
        block_images_(std::min(convolution.images, DivideUp(std::max(kLeastBlockTiles, filters_), inputs_.tiles()))),
        by_channel_(block_images_ * inputs_.tiles(), channels_),
        by_filter_(block_images_ * inputs_.tiles(), filters_),
        weights_(filters_, channels_) {}

  void Forward(float* output) {
    TransformWeights();
    ForEachBlock([&](int64_t first, int64_t images, int64_t tiles) {
      TransformInputs(first, images);
      ForEachPoint([&](int64_t point) {
        Multiply(convolution_.kernel, by_channel_.At(point, tiles), weights_.At(point, filters_).t(),
                 by_filter_.At(point, tiles));
      });
      outputs_.ForEach(output + first * outputs_.values(), images, [&](int64_t tile, const Square& pixels) {
        winograd::ToOutputs(by_filter_.Row(tile), pixels, filters_);
      });
    });
  }

  void Backward(const ConvolutionGradients& gradients) {
    if (gradients.input != nullptr) TransformWeights();
    // With one block, the weights have been used by the time that their gradient is written.
    const std::optional<Planes> sums =
        block_images_ < convolution_.images ? std::optional(Planes(filters_, channels_)) : std::nullopt;
    const Planes& weight_gradients = sums ? *sums : weights_;
    ForEachBlock([&](int64_t first, int64_t images, int64_t tiles) {
      outputs_.ForEach(gradients.output + first * outputs_.values(), images, [&](int64_t tile, const Square& pixels) {
        winograd::FromOutputs(pixels, by_filter_.Row(tile), filters_);
      });
      if (gradients.input != nullptr) FindInputGradient(gradients.input + first * inputs_.values(), images, tiles);
      if (gradients.weight == nullptr) return;
      TransformInputs(first, images);
      ForEachPoint([&](int64_t point) {
        Multiply(convolution_.kernel, by_filter_.At(point, tiles).t(), by_channel_.At(point, tiles),
                 weight_gradients.At(point, filters_), /*add=*/first > 0);
      });
    });
    if (gradients.weight == nullptr) return;
    ForEachFilter(gradients.weight, [&](int64_t filter, const Square& taps) {
      winograd::ToTaps(weight_gradients.Row(filter), taps, channels_);
    });
  }

 private:
  // Calls visit(first image, images, tiles).
  void ForEachBlock(const auto& visit) const {
    for (int64_t first = 0; first < convolution_.images; first += block_images_) {
      const int64_t images = std::min(block_images_, convolution_.images - first);
      visit(first, images, images * inputs_.tiles());
    }
  }

  static void ForEachPoint(const auto& visit) {
    at::parallel_for(0, kPoints, 1, [&](int64_t begin, int64_t end) {
      for (int64_t point = begin; point < end; ++point) visit(point);
    });
  }

  void ForEachFilter(const float* weight, const auto& visit) const {
    at::parallel_for(0, filters_, 1, [&](int64_t begin, int64_t end) {
      Square taps;
      for (int64_t filter = begin; filter < end; ++filter) {
        for (int64_t tap = 0; tap < convolution_.taps(); ++tap)
          taps[tap] = const_cast<float*>(weight) + (filter * convolution_.taps() + tap) * channels_;
        visit(filter, taps);
      }
    });
  }

  void TransformWeights() {
    ForEachFilter(convolution_.weight, [&](int64_t filter, const Square& taps) {
      winograd::FromTaps(taps, weights_.Row(filter), channels_);
    });
  }

  void TransformInputs(int64_t first, int64_t images) {
    inputs_.ForEach(convolution_.input + first * inputs_.values(), images, [&](int64_t tile, const Square& pixels) {
      winograd::FromInputs(pixels, by_channel_.Row(tile), channels_);
    });
  }

  void FindInputGradient(float* gradient, int64_t images, int64_t tiles) {
    ForEachPoint([&](int64_t point) {
      Multiply(convolution_.kernel, by_filter_.At(point, tiles), weights_.At(point, filters_),
               by_channel_.At(point, tiles));
    });
    at::parallel_for(0, images * inputs_.values(), 1,
                     [&](int64_t begin, int64_t end) { std::fill(gradient + begin, gradient + end, 0); });
    const auto add = [&](int64_t tile, const Square& pixels) {
      winograd::AddToInputs(by_channel_.Row(tile), pixels, channels_);
    };
    for (int colour = 0; colour < Tiling::kColours; ++colour) inputs_.ForEach(gradient, images, add, colour);
  }

  const Convolution& convolution_;
  const int64_t channels_, filters_;
  const Tiling outputs_, inputs_;
  const int64_t block_images_;
  Planes by_channel_, by_filter_, weights_;
};

void Forward(const Convolution& convolution, float* output) { Winograd(convolution).Forward(output); }

void Backward(const Convolution& convolution, const ConvolutionGradients& gradients) {
  Winograd(convolution).Backward(gradients);
}

}  // namespace

const ConvolutionAlgorithm kWinograd = {Forward, Backward};

}  // namespace lockstep::models
