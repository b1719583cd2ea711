#include <ATen/Parallel.h>

#include <algorithm>

#include "lockstep/kernels.h"
#include "models/kernels/kernel_support.h"

namespace lockstep::models {
namespace {

LOCKSTEP_VECTORIZED void Average(const float* image, int64_t pixels, int64_t channels, float* means) {
  std::fill_n(means, channels, 0);
  for (int64_t pixel = 0; pixel < pixels; ++pixel, image += channels) {
#pragma omp simd
    for (int64_t c = 0; c < channels; ++c) means[c] += image[c];
  }
  for (int64_t c = 0; c < channels; ++c) means[c] /= pixels;
}

}  // namespace

at::Tensor AverageOverPixels(const at::Tensor& input) {
  if (input.size(2) * input.size(3) == 1) return input.flatten(1);
  if (!IsPlainImage(input)) return input.mean({2, 3});
  const int64_t images = input.size(0), channels = input.size(1), pixels = input.size(2) * input.size(3);
  const at::Tensor means = NewFloats({images, channels});
  at::parallel_for(0, images, 1, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i)
      Average(FloatsOf(input) + i * pixels * channels, pixels, channels, FloatsOf(means) + i * channels);
  });
  const auto backward = [=, sizes = input.sizes().vec()](const BackwardInputs& in) {
    const at::Tensor shares = in.gradient.mul(1.0 / pixels).reshape({images, channels, 1, 1});
    return std::vector{NewFloats(sizes).copy_(shares)};
  };
  return Differentiable("AverageOverPixels", means, {input}, {}, backward);
}

}  // namespace lockstep::models
