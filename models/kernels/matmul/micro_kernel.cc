#include "models/kernels/matmul/micro_kernel.h"

#include <immintrin.h>

namespace lockstep::models {
namespace {

// Sixteen registers hold 6 x 2 sums, two vectors of the right factor and a cell of the left.
struct Avx2 : PortableIsa<8, 2> {
  [[gnu::target("avx2,fma")]] static void MultiplyAdd(uint32_t left, const Cells& right, Floats& sum) {
    sum = _mm256_fmadd_ps(_mm256_set1_ps(__builtin_bit_cast(float, left)), reinterpret_cast<__m256>(right), sum);
  }
  template <typename Isa, int kRows, int kTileVectors>
  [[gnu::target("avx2,fma"), gnu::flatten]] static void Run(const Tile& tile) {
    ComputeTile<Isa, kRows, kTileVectors>(tile);
  }
};

struct Avx512 : PortableIsa<16, 4> {
  [[gnu::target("avx512f")]] static void MultiplyAdd(uint32_t left, const Cells& right, Floats& sum) {
    sum = _mm512_fmadd_ps(_mm512_set1_ps(__builtin_bit_cast(float, left)), reinterpret_cast<__m512>(right), sum);
  }
  template <typename Isa, int kRows, int kTileVectors>
  [[gnu::target("avx512f"), gnu::flatten]] static void Run(const Tile& tile) {
    ComputeTile<Isa, kRows, kTileVectors>(tile);
  }
};

struct Avx512Bfloat16 : PortableIsa<16, 4> {
  static constexpr bool kBfloat16 = true;

  [[gnu::target("avx512f,avx512bf16")]] static void MultiplyAdd(uint32_t left, const Cells& right, Floats& sum) {
    sum = _mm512_dpbf16_ps(sum, reinterpret_cast<__m512bh>(_mm512_set1_epi32(static_cast<int>(left))),
                           reinterpret_cast<__m512bh>(right));
  }
  template <typename Isa, int kRows, int kTileVectors>
  [[gnu::target("avx512f,avx512bf16"), gnu::flatten]] static void Run(const Tile& tile) {
    ComputeTile<Isa, kRows, kTileVectors>(tile);
  }
};

bool HasAvx2() { return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"); }

std::vector<MicroKernel> FloatKernels() {
  std::vector<MicroKernel> kernels;
  if (__builtin_cpu_supports("avx512f")) kernels.push_back(MakeMicroKernel<Avx512>("AVX-512"));
  if (HasAvx2()) kernels.push_back(MakeMicroKernel<Avx2>("AVX2"));
  kernels.push_back(MakeMicroKernel<PortableIsa<4, 2>>("SSE2"));
  return kernels;
}

std::vector<MicroKernel> Bfloat16Kernels() {
  std::vector<MicroKernel> kernels;
  if (HasBfloat16Instructions()) kernels.push_back(MakeMicroKernel<Avx512Bfloat16>("AVX-512 BF16"));
  if (__builtin_cpu_supports("avx512f"))
    kernels.push_back(MakeMicroKernel<EmulatedBfloat16<Avx512>>("bfloat16 on AVX-512"));
  if (HasAvx2()) kernels.push_back(MakeMicroKernel<EmulatedBfloat16<Avx2>>("bfloat16 on AVX2"));
  kernels.push_back(MakeMicroKernel<EmulatedBfloat16<PortableIsa<4, 2>>>("bfloat16 on SSE2"));
  return kernels;
}

}  // namespace

bool HasBfloat16Instructions() { return __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bf16"); }

bool HasMatrixUnit() { return __builtin_cpu_supports("amx-bf16"); }

const std::vector<MicroKernel>& MicroKernels(bool bfloat16) {
  static const auto* const kernels = new std::array{FloatKernels(), Bfloat16Kernels()};
  return (*kernels)[bfloat16 ? 1 : 0];
}

}  // namespace lockstep::models
