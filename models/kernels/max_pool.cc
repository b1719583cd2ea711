// Max pooling that remembers each winner's tap in a byte, where LibTorch's keeps an index of eight.

#include <ATen/Parallel.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/max_pool2d.h>

#include <algorithm>
#include <cmath>

#include "lockstep/kernels.h"
#include "models/kernels/kernel_support.h"

namespace lockstep::models {
namespace {

struct Pooling {
  int64_t channels, height, width, size, stride, padding;

  int64_t Outputs(int64_t pixels) const { return (pixels + 2 * padding - size) / stride + 1; }
  int64_t input_values() const { return height * width * channels; }
  int64_t output_values() const { return Outputs(height) * Outputs(width) * channels; }

  // Calls visit(input offset, output offset, tap, whether it is that output's first) for each tap on a real pixel.
  template <typename Visit>
  [[gnu::always_inline]] void ForEachTap(const Visit& visit) const {
    for (int64_t row = 0, to = 0; row < Outputs(height); ++row) {
      for (int64_t column = 0; column < Outputs(width); ++column, to += channels) {
        const int64_t top = row * stride - padding, left = column * stride - padding;
        bool first = true;
        for (int64_t y = std::max<int64_t>(top, 0); y < std::min(top + size, height); ++y) {
          for (int64_t x = std::max<int64_t>(left, 0); x < std::min(left + size, width); ++x) {
            visit((y * width + x) * channels, to, (y - top) * size + x - left, std::exchange(first, false));
          }
        }
      }
    }
  }
};

LOCKSTEP_VECTORIZED void PoolImage(const Pooling pooling, const float* input, float* output, uint8_t* winners) {
  pooling.ForEachTap([=](int64_t from, int64_t to, uint8_t tap, bool first) __attribute__((always_inline)) {
    const int64_t channels = pooling.channels;
    const float* values = input + from;
    float* best = output + to;
    uint8_t* taps = winners + to;
    if (first) {
      std::copy_n(values, channels, best);
      std::fill_n(taps, channels, tap);
      return;
    }
#pragma omp simd
    for (int64_t c = 0; c < channels; ++c) {
      const float value = values[c], held = best[c];
      const uint8_t held_tap = taps[c];
      const bool wins = (value > held) | (value != value);
      best[c] = wins ? value : held;
      taps[c] = wins ? tap : held_tap;
    }
  });
}

LOCKSTEP_VECTORIZED void UnpoolImage(const Pooling pooling, const float* gradient, const uint8_t* winners,
                                     float* result) {
  std::fill_n(result, pooling.input_values(), 0.0f);
  pooling.ForEachTap([=](int64_t from, int64_t to, uint8_t tap, bool) __attribute__((always_inline)) {
    const int64_t channels = pooling.channels;
    const float* values = gradient + to;
    const uint8_t* taps = winners + to;
    float* sums = result + from;
#pragma omp simd
    for (int64_t c = 0; c < channels; ++c) {
      const float value = values[c];
      sums[c] += taps[c] == tap ? value : 0.0f;
    }
  });
}

std::vector<at::Tensor> Backward(const Pooling& p, const BackwardInputs& in) {
  const at::Tensor &winners = in.saved[0], gradient = in.gradient.contiguous(kChannelsLast);
  const at::Tensor result = NewFloats({gradient.size(0), p.channels, p.height, p.width});
  at::parallel_for(0, gradient.size(0), 1, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      UnpoolImage(p, FloatsOf(gradient) + i * p.output_values(),
                  winners.const_data_ptr<uint8_t>() + i * p.output_values(), FloatsOf(result) + i * p.input_values());
    }
  });
  return {result};
}

at::Tensor CompactMaxPool(const at::Tensor& input, const Pooling& p) {
  const at::Tensor output = NewFloats({input.size(0), p.channels, p.Outputs(p.height), p.Outputs(p.width)});
  const at::Tensor winners = at::empty({output.numel()}, at::kByte);
  at::parallel_for(0, input.size(0), 1, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      PoolImage(p, FloatsOf(input) + i * p.input_values(), FloatsOf(output) + i * p.output_values(),
                winners.data_ptr<uint8_t>() + i * p.output_values());
    }
  });
  return Differentiable("MaxPool", output, {input}, {winners}, std::bind_front(Backward, p));
}

}  // namespace

at::Tensor MaxPool(const at::Tensor& input, int64_t size, int64_t stride, int64_t padding) {
  if (IsPlainImage(input) && size > 0 && size <= 16 && stride > 0 && padding >= 0 && 2 * padding <= size &&
      std::min(input.size(2), input.size(3)) + 2 * padding >= size) {
    return CompactMaxPool(input, Pooling{input.size(1), input.size(2), input.size(3), size, stride, padding});
  }
  return at::max_pool2d(input, size, stride, padding);
}

}  // namespace lockstep::models
