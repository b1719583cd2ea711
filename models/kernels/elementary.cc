#include "models/kernels/elementary.h"

#include <immintrin.h>

#include <algorithm>
#include <cmath>

// SLEEF comes with LibTorch. Its header declares these only to a file that is compiled for AVX as a whole.
// NOLINTBEGIN(readability-identifier-naming)
extern "C" {
__m256 Sleef_expf8_u10avx2(__m256);
__m256d Sleef_logd4_u10avx2(__m256d);
__m256d Sleef_cosd4_u10avx2(__m256d);
__m256d Sleef_powd4_u10avx2(__m256d, __m256d);
}
// NOLINTEND(readability-identifier-naming)

namespace lockstep::models {
namespace {

[[gnu::target("avx2")]] void ExponentiateByEights(float* values, int64_t count) {
  for (; count > 0; values += 8, count -= 8) {
    const __m256i there = _mm256_cmpgt_epi32(_mm256_set1_epi32(std::min<int64_t>(count, 8)),  //
                                             _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7));
    const __m256 powers = Sleef_expf8_u10avx2(_mm256_maskload_ps(values, there));
    count >= 8 ? _mm256_storeu_ps(values, powers) : _mm256_maskstore_ps(values, there, powers);
  }
}

template <auto kFunction>
[[gnu::target("avx2")]] double InOneLane(auto... arguments) {
  return kFunction(_mm256_set1_pd(arguments)...)[0];
}

}  // namespace

bool HasPortableArithmetic() { return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"); }

void Exponentiate(float* values, int64_t count) {
  if (HasPortableArithmetic()) return ExponentiateByEights(values, count);
  std::transform(values, values + count, values, expf);
}

double Logarithm(double value) {
  return HasPortableArithmetic() ? InOneLane<Sleef_logd4_u10avx2>(value) : std::log(value);
}

double Cosine(double angle) {
  return HasPortableArithmetic() ? InOneLane<Sleef_cosd4_u10avx2>(angle) : std::cos(angle);
}

double Power(double base, double exponent) {
  return HasPortableArithmetic() ? InOneLane<Sleef_powd4_u10avx2>(base, exponent) : std::pow(base, exponent);
}

}  // namespace lockstep::models
