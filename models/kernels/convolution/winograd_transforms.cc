#include "models/kernels/convolution/winograd_transforms.h"

#include <algorithm>

#include "base/vectorized.h"

namespace lockstep::models::winograd {
namespace {

template <size_t kRows, size_t kColumns>
using Coefficients = std::array<std::array<float, kColumns>, kRows>;

template <size_t kRows, size_t kColumns>
constexpr Coefficients<kColumns, kRows> Transposed(const Coefficients<kRows, kColumns>& matrix) {
  Coefficients<kColumns, kRows> result{};
  for (size_t i = 0; i < kRows * kColumns; ++i) result[i % kColumns][i / kColumns] = matrix[i / kColumns][i % kColumns];
  return result;
}

// The polynomials are evaluated at 0, ±a, ±b and infinity. These round less than the usual 1 and 2.
constexpr float kA = 0.625, kB = 1.5, kA2 = kA * kA, kB2 = kB * kB;
constexpr float kAtA = 1 / (2 * kA2 * (kA2 - kB2)), kAtB = 1 / (2 * kB2 * (kB2 - kA2));

// clang-format off
constexpr Coefficients<kInputs, kInputs> kOfInputs = {{
    {kA2 * kB2,         0, -kA2 - kB2,          0, 1, 0},
    {        0, -kA * kB2,       -kB2,         kA, 1, 0},
    {        0,  kA * kB2,       -kB2,        -kA, 1, 0},
    {        0, -kB * kA2,       -kA2,         kB, 1, 0},
    {        0,  kB * kA2,       -kA2,        -kB, 1, 0},
    {        0, kA2 * kB2,          0, -kA2 - kB2, 0, 1}}};
constexpr Coefficients<kInputs, kTaps> kOfTaps = {{
    {1 / (kA2 * kB2),          0,          0},
    {           kAtA,  kAtA * kA, kAtA * kA2},
    {           kAtA, -kAtA * kA, kAtA * kA2},
    {           kAtB,  kAtB * kB, kAtB * kB2},
    {           kAtB, -kAtB * kB, kAtB * kB2},
    {              0,          0,          1}}};
constexpr Coefficients<kInputs, kOutputs> kOfOutputs = {{
    {1,   0,   0,         0},
    {1,  kA, kA2,  kA * kA2},
    {1, -kA, kA2, -kA * kA2},
    {1,  kB, kB2,  kB * kB2},
    {1, -kB, kB2, -kB * kB2},
    {0,   0,   0,         1}}};
// clang-format on

// to = matrix * from, for each of `count` channels. Once this is unrolled, zeros and ones cost nothing.
template <auto kMatrix, bool kAdd>
[[gnu::always_inline]] inline void MapLine(const auto& from_at, const auto& to_at, int64_t count) {
  constexpr size_t kTo = kMatrix.size(), kFrom = kMatrix[0].size();
  const float* from[kFrom];
  float* to[kTo];
#pragma GCC unroll 6
  for (size_t j = 0; j < kFrom; ++j) from[j] = from_at(j);
#pragma GCC unroll 6
  for (size_t i = 0; i < kTo; ++i) to[i] = to_at(i);
#pragma GCC ivdep
  for (int64_t c = 0; c < count; ++c) {
    float values[kFrom];
#pragma GCC unroll 6
    for (size_t j = 0; j < kFrom; ++j) values[j] = from[j][c];
#pragma GCC unroll 6
    for (size_t i = 0; i < kTo; ++i) {
      float sum = kAdd ? to[i][c] : -0.0f;
#pragma GCC unroll 6
      for (size_t j = 0; j < kFrom; ++j) {
        if (kMatrix[i][j] > 0) sum += kMatrix[i][j] * values[j];
        if (kMatrix[i][j] < 0) sum -= -kMatrix[i][j] * values[j];
      }
      to[i][c] = sum;
    }
  }
}

// to = matrix * from * matrix'
template <auto kMatrix, bool kAdd = false>
[[gnu::always_inline]] inline void MapSquare(const Square& from, const Square& to, int64_t channels) {
  constexpr size_t kTo = kMatrix.size(), kFrom = kMatrix[0].size();
  constexpr int64_t kChunk = 64;
  alignas(64) float half[kTo][kFrom][kChunk];
  for (int64_t first = 0; first < channels; first += kChunk) {
    const int64_t count = std::min(kChunk, channels - first);
    for (size_t column = 0; column < kFrom; ++column) {
      MapLine<kMatrix, false>([&](size_t row) { return from[row * kFrom + column] + first; },
                              [&](size_t row) { return half[row][column]; }, count);
    }
    for (size_t row = 0; row < kTo; ++row) {
      MapLine<kMatrix, kAdd>([&](size_t column) { return half[row][column]; },
                             [&](size_t column) { return to[row * kTo + column] + first; }, count);
    }
  }
}

}  // namespace

LOCKSTEP_VECTORIZED void FromInputs(const Square& pixels, const Square& points, int64_t channels) {
  MapSquare<kOfInputs>(pixels, points, channels);
}
LOCKSTEP_VECTORIZED void AddToInputs(const Square& points, const Square& pixels, int64_t channels) {
  MapSquare<Transposed(kOfInputs), /*kAdd=*/true>(points, pixels, channels);
}
LOCKSTEP_VECTORIZED void FromTaps(const Square& taps, const Square& points, int64_t channels) {
  MapSquare<kOfTaps>(taps, points, channels);
}
LOCKSTEP_VECTORIZED void ToTaps(const Square& points, const Square& taps, int64_t channels) {
  MapSquare<Transposed(kOfTaps)>(points, taps, channels);
}
LOCKSTEP_VECTORIZED void FromOutputs(const Square& pixels, const Square& points, int64_t channels) {
  MapSquare<kOfOutputs>(pixels, points, channels);
}
LOCKSTEP_VECTORIZED void ToOutputs(const Square& points, const Square& pixels, int64_t channels) {
  MapSquare<Transposed(kOfOutputs)>(points, pixels, channels);
}

}  // namespace lockstep::models::winograd
