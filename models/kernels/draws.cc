#include "models/kernels/draws.h"

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/ops/dropout.h>
#include <ATen/ops/empty.h>

#include <array>
#include <bit>
#include <cmath>
#include <numbers>

#include "lockstep/kernels.h"
#include "models/kernels/elementary.h"
#include "models/kernels/kernel_support.h"

namespace lockstep::models {
namespace {

constexpr int kPairs = 8, kBlock = 2 * kPairs;

// From [0, 1), with 24 bits each.
void DrawFractions(float* values, int64_t count) {
  auto* generator = at::check_generator<at::CPUGeneratorImpl>(at::detail::getDefaultCPUGenerator());
  const std::lock_guard lock(generator->mutex_);
  for (int64_t i = 0; i < count; ++i) values[i] = static_cast<float>(generator->random() & 0xffffff) * 0x1p-24F;
}

[[gnu::target_clones("fma", "default")]] void Stretch(float* values, int64_t count, float least, float width) {
  for (int64_t i = 0; i < count; ++i) values[i] = std::fma(values[i], width, least);
}

template <size_t kTerms>
[[gnu::always_inline]] inline float Polynomial(const std::array<float, kTerms>& coefficients, float x) {
  float sum = coefficients[0];
#pragma GCC unroll 8
  for (size_t i = 1; i < kTerms; ++i) sum = std::fma(sum, x, coefficients[i]);
  return sum;
}

// PyTorch draws with the polynomials of Moshier's Cephes, so SLEEF's functions would give other last bits.
[[gnu::always_inline]] inline float CephesLogarithm(float positive) {
  constexpr std::array<float, 9> kSeries = {7.0376836292e-2,  -1.1514610310e-1, 1.1676998740e-1,
                                            -1.2420140846e-1, 1.4249322787e-1,  -1.6668057665e-1,
                                            2.0000714765e-1,  -2.4999993993e-1, 3.3333331174e-1};
  constexpr float kMostOfLn2 = 0.693359375, kRestOfLn2 = -2.12194440e-4, kHalfOfSqrt2 = std::numbers::sqrt2 / 2;
  const int bits = std::bit_cast<int>(positive);
  const float fraction = std::bit_cast<float>((bits & 0x7fffff) | 0x3f000000);
  const bool doubles = fraction < kHalfOfSqrt2;
  const float exponent = (bits >> 23) - (doubles ? 127 : 126), x = fraction - 1 + (doubles ? fraction : 0);
  const float tail = std::fma(Polynomial(kSeries, x) * x, x * x, exponent * kRestOfLn2) - x * x / 2;
  return x + tail + exponent * kMostOfLn2;
}

// Box and Muller's transform, of each fraction in a block's first half with its partner in the second.
[[gnu::target("avx2,fma")]] void MakeNormal(float* block, float deviation) {
  constexpr std::array<float, 3> kSine = {-1.9515295891e-4, 8.3321608736e-3, -1.6666654611e-1};
  constexpr std::array<float, 3> kCosine = {2.443315711809948e-5, -1.388731625493765e-3, 4.166664568298827e-2};
  constexpr float kEighthTurn[] = {0.78515625, 2.4187564849853515625e-4, 3.77489497744594108e-8};  // In three parts.
#pragma omp simd
  for (int i = 0; i < kPairs; ++i) {
    const float radius = std::sqrt(-2 * CephesLogarithm(1 - block[i]));
    const float angle = static_cast<float>(2 * std::numbers::pi) * block[kPairs + i];
    const int quarters = (static_cast<int>(angle * static_cast<float>(4 / std::numbers::pi)) + 1) / 2;
    const float back = -2 * quarters;
    const float x =
        std::fma(back, kEighthTurn[2], std::fma(back, kEighthTurn[1], std::fma(back, kEighthTurn[0], angle)));
    const float square = x * x, sine = std::fma(Polynomial(kSine, square) * square, x, x);
    const float cosine = std::fma(Polynomial(kCosine, square) * square, square, -square / 2) + 1;
    const float across = quarters & 1 ? -sine : cosine, up = quarters & 1 ? cosine : sine;
    block[i] = std::fma(radius * (quarters & 2 ? -across : across), deviation, 0.0F);
    block[kPairs + i] = std::fma(radius * (quarters & 2 ? -up : up), deviation, 0.0F);
  }
}

}  // namespace

at::Tensor DrawUniform(at::IntArrayRef sizes, float least, float most) {
  at::Tensor values = at::empty(sizes, at::kFloat);
  DrawFractions(FloatsOf(values), values.numel());
  Stretch(FloatsOf(values), values.numel(), least, most - least);
  return values;
}

at::Tensor DrawNormal(at::IntArrayRef sizes, float deviation) {
  at::Tensor values = at::empty(sizes, at::kFloat);
  if (!HasPortableArithmetic()) return values.normal_(0, deviation);
  float *first = FloatsOf(values), *last_block = first + values.numel() - kBlock;
  DrawFractions(first, values.numel());
  for (float* block = first; block <= last_block; block += kBlock) MakeNormal(block, deviation);
  if (values.numel() % kBlock != 0) DrawFractions(last_block, kBlock), MakeNormal(last_block, deviation);
  return values;
}

at::Tensor Dropout(const at::Tensor& input, double share, bool training) {
  if (!training || share <= 0 || share >= 1 || !IsPlainFloat(input)) return at::dropout(input, share, training);
  return input.mul(DrawUniform(input.sizes(), 0, 1).ge_(share).mul_(1 / (1 - share)));
}

}  // namespace lockstep::models
