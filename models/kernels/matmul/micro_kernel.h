#ifndef MODELS_KERNELS_MATMUL_MICRO_KERNEL_H_
#define MODELS_KERNELS_MATMUL_MICRO_KERNEL_H_

#include <array>
#include <cstdint>
#include <cstring>
#include <utility>
#include <vector>

// A matmul's innermost loop, which keeps a tile of the result in registers. Its factors are made of 32-bit cells: a
// float, or two bfloat16 that are neighbours in the sum, the earlier in the low half.
namespace lockstep::models {

inline constexpr int kTileRows = 6;
inline constexpr int kMostTileVectors = 4;

struct Tile {
  std::array<const float*, kTileRows> left;  // By row.
  int64_t left_step;                         // From one of a row's cells to the next.
  const float* right;                        // `depth` rows of as many vectors as the tile has.
  int64_t depth;
  std::array<float*, kTileRows> result;  // By row.
  bool add;                              // To what `result` holds.
};

struct MicroKernel {
  using Function = void (*)(const Tile&);

  const char* name;
  bool bfloat16;
  int lanes, vectors;                                                      // In a row of the widest tile.
  std::array<std::array<Function, kTileRows>, kMostTileVectors> by_shape;  // By vectors - 1 and rows - 1.

  int width() const { return lanes * vectors; }
};

// Those that this CPU can run, the fastest first.
const std::vector<MicroKernel>& MicroKernels(bool bfloat16);

// Whether the CPU multiplies bfloat16 itself. Elsewhere a micro-kernel emulates that.
bool HasBfloat16Instructions();
// Whether it has AMX, which no micro-kernel here uses.
bool HasMatrixUnit();

template <int kLanes>
struct Vectors {
  using Floats [[gnu::vector_size(4 * kLanes)]] = float;
  using Cells [[gnu::vector_size(4 * kLanes)]] = uint32_t;
};

// `Isa` gives kLanes, kVectors, kBfloat16, MultiplyAdd, and Run, which compiles this for its instructions.
template <typename Isa, int kRows, int kVectors>
void ComputeTile(const Tile& tile) {
  using Floats = typename Vectors<Isa::kLanes>::Floats;
  using Cells = typename Vectors<Isa::kLanes>::Cells;
  Floats sums[kRows][kVectors] = {};
#pragma GCC unroll 24
  for (int i = 0; i < kRows * kVectors; ++i) {
    if (i % kVectors * Isa::kLanes % 16 == 0)
      __builtin_prefetch(tile.result[i / kVectors] + i % kVectors * Isa::kLanes);
  }
  const float* right = tile.right;
#pragma GCC unroll 2
  for (int64_t at = 0, left = tile.depth; left > 0; --left, at += tile.left_step, right += Isa::kLanes * kVectors) {
    Cells factors[kVectors];
#pragma GCC unroll 4
    for (int i = 0; i < kVectors; ++i) std::memcpy(&factors[i], right + i * Isa::kLanes, sizeof(Cells));
#pragma GCC unroll 6
    for (int row = 0; row < kRows; ++row) {
      uint32_t cell = 0;
      std::memcpy(&cell, tile.left[row] + at, sizeof(cell));
#pragma GCC unroll 4
      for (int i = 0; i < kVectors; ++i) Isa::MultiplyAdd(cell, factors[i], sums[row][i]);
    }
  }
  const bool add = tile.add;
#pragma GCC unroll 6
  for (int row = 0; row < kRows; ++row) {
    float* result = tile.result[row];
#pragma GCC unroll 4
    for (int i = 0; i < kVectors; ++i, result += Isa::kLanes) {
      Floats sum = sums[row][i];
      if (Floats earlier; add) std::memcpy(&earlier, result, sizeof(earlier)), sum += earlier;
      std::memcpy(result, &sum, sizeof(sum));
    }
  }
}

template <typename Isa>
MicroKernel MakeMicroKernel(const char* name) {
  MicroKernel kernel{name, Isa::kBfloat16, Isa::kLanes, Isa::kVectors};
  [&]<int... kShape>(std::integer_sequence<int, kShape...>) {
    ((kernel.by_shape[kShape / kTileRows][kShape % kTileRows] =
          Isa::template Run<Isa, kShape % kTileRows + 1, kShape / kTileRows + 1>),
     ...);
  }(std::make_integer_sequence<int, Isa::kVectors * kTileRows>());
  return kernel;
}

// For any CPU.
template <int kLanesOf, int kVectorsOf>
struct PortableIsa : Vectors<kLanesOf> {
  using typename Vectors<kLanesOf>::Floats;
  using typename Vectors<kLanesOf>::Cells;
  static constexpr int kLanes = kLanesOf, kVectors = kVectorsOf;
  static constexpr bool kBfloat16 = false;

  static void MultiplyAdd(uint32_t left, const Cells& right, Floats& sum) {
    sum += __builtin_bit_cast(float, left) * reinterpret_cast<Floats>(right);
  }
  template <typename Isa, int kRows, int kTileVectors>
  [[gnu::flatten]] static void Run(const Tile& tile) {
    ComputeTile<Isa, kRows, kTileVectors>(tile);
  }
};

// Does what VDPBF16PS does, in its order, but keeps subnormal numbers.
template <typename Isa>
struct EmulatedBfloat16 : Isa {
  static constexpr bool kBfloat16 = true;

  static void MultiplyAdd(uint32_t left, const typename Isa::Cells& right, typename Isa::Floats& sum) {
    Isa::MultiplyAdd(left & 0xffff0000, right & 0xffff0000, sum);
    Isa::MultiplyAdd(left << 16, right << 16, sum);
  }
};

}  // namespace lockstep::models

#endif  // MODELS_KERNELS_MATMUL_MICRO_KERNEL_H_
