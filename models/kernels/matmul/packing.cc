#include "models/kernels/matmul/packing.h"

#include <algorithm>
#include <cstring>

#include "base/vectorized.h"

namespace lockstep::models {
namespace {

using Four [[gnu::vector_size(16), gnu::aligned(4), gnu::may_alias]] = float;
using Eight [[gnu::vector_size(32), gnu::aligned(4), gnu::may_alias]] = float;

template <int kWidth>
[[gnu::always_inline]] inline void CopyRowsOf(const Matrix& block, float* panels) {
  const int64_t stride = PanelStride(block.rows, kWidth);
  for (int64_t row = 0; row < block.rows; ++row) {
    const float* from = block.Line(row);
    float* to = panels + row * kWidth;
    int64_t left = block.columns;
    // Six floats are copied as eight. The next row overwrites the other two.
    for (; left >= std::max(kWidth, 8); left -= kWidth, from += kWidth, to += stride) {
#pragma GCC unroll 8
      for (int i = 0; i < kWidth; i += 8) *reinterpret_cast<Eight*>(to + i) = *reinterpret_cast<const Eight*>(from + i);
    }
    for (; left > 0; left -= kWidth, from += kWidth, to += stride)
      left >= kWidth ? std::memcpy(to, from, kWidth * sizeof(float)) : std::memcpy(to, from, left * sizeof(float));
  }
}

LOCKSTEP_VECTORIZED void CopyRows(const Matrix block, int width, float* panels) {
  if (width == 4) CopyRowsOf<4>(block, panels);
  if (width == 6) CopyRowsOf<6>(block, panels);
  if (width == 8) CopyRowsOf<8>(block, panels);
  if (width == 16) CopyRowsOf<16>(block, panels);
  if (width == 32) CopyRowsOf<32>(block, panels);
  if (width == 48) CopyRowsOf<48>(block, panels);
  if (width == 64) CopyRowsOf<64>(block, panels);
}

// Eight columns at a time, and four rows: a 4 x 4 transposition in each half of the vectors.
LOCKSTEP_VECTORIZED void TransposeColumns(const Matrix block, int width, float* panels) {
  for (int64_t first = 0; first < block.columns; first += 8) {
    const int64_t count = std::min<int64_t>(8, block.columns - first);
    const float* from[8];
    for (int64_t i = 0; i < 8; ++i) from[i] = block.Line(first + std::min(i, count - 1));
    float* to = panels + first / width * PanelStride(block.rows, width) + first % width;
    int64_t row = 0;
    for (; count == 8 && row + 4 <= block.rows; row += 4) {
      Eight in[4], pairs[4];
#pragma GCC unroll 4
      for (int i = 0; i < 4; ++i) {
        in[i] = __builtin_shufflevector(*reinterpret_cast<const Four*>(from[i] + row),
                                        *reinterpret_cast<const Four*>(from[i + 4] + row), 0, 1, 2, 3, 4, 5, 6, 7);
      }
#pragma GCC unroll 2
      for (int i = 0; i < 4; i += 2) {
        pairs[i / 2] = __builtin_shufflevector(in[i], in[i + 1], 0, 8, 1, 9, 4, 12, 5, 13);
        pairs[2 + i / 2] = __builtin_shufflevector(in[i], in[i + 1], 2, 10, 3, 11, 6, 14, 7, 15);
      }
#pragma GCC unroll 2
      for (int i = 0; i < 4; i += 2) {
        *reinterpret_cast<Eight*>(to + (row + i) * width) =
            __builtin_shufflevector(pairs[i], pairs[i + 1], 0, 1, 8, 9, 4, 5, 12, 13);
        *reinterpret_cast<Eight*>(to + (row + i + 1) * width) =
            __builtin_shufflevector(pairs[i], pairs[i + 1], 2, 3, 10, 11, 6, 7, 14, 15);
      }
    }
    for (; row < block.rows; ++row) {
      for (int64_t i = 0; i < count; ++i) to[row * width + i] = from[i][row];
    }
  }
}

}  // namespace

void PackPanels(const Matrix& block, int width, float* panels) {
  block.transposed ? TransposeColumns(block, width, panels) : CopyRows(block, width, panels);
}

}  // namespace lockstep::models
