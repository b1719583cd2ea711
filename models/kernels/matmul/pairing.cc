#include "models/kernels/matmul/pairing.h"

#include <immintrin.h>

#include <algorithm>
#include <bit>

#include "base/vectorized.h"
#include "models/kernels/matmul/micro_kernel.h"
#include "models/kernels/matmul/packing.h"

namespace lockstep::models {
namespace {

// Each way of rounding has Across, which pairs two lines or one with zeros, and Along, which pairs a line's neighbours.
struct InSoftware {
  // To nearest, ties to even, in the high half. A NaN stays one.
  [[gnu::always_inline]] static uint32_t Rounded(float value) {
    const auto bits = std::bit_cast<uint32_t>(value);
    return value != value ? 0x7fc00000 : bits + 0x7fff + (bits >> 16 & 1);
  }
  [[gnu::always_inline]] static float Cell(float earlier, float later) {
    return std::bit_cast<float>(Rounded(earlier) >> 16 | (Rounded(later) & 0xffff0000));
  }

  [[gnu::always_inline]] static void Across(const float* earlier, const float* later, bool alone, int64_t count,
                                            float* cells) {
#pragma omp simd
    for (int64_t i = 0; i < count; ++i) {
      const float second = later[i];
      cells[i] = Cell(earlier[i], alone ? 0 : second);
    }
  }
  [[gnu::always_inline]] static void Along(const float* line, int64_t count, float* cells) {
#pragma omp simd
    for (int64_t i = 0; i < count / 2; ++i) cells[i] = Cell(line[2 * i], line[2 * i + 1]);
    if (count % 2 != 0) cells[count / 2] = Cell(line[count - 1], 0);
  }
};

#define LOCKSTEP_BFLOAT16_INSTRUCTIONS gnu::target("avx512f,avx512bw,avx512bf16")

struct InHardware {
  [[LOCKSTEP_BFLOAT16_INSTRUCTIONS]] static __m512i Rounded(__m512 low, __m512 high) {
    return reinterpret_cast<__m512i>(_mm512_cvtne2ps_pbh(high, low));
  }

  [[LOCKSTEP_BFLOAT16_INSTRUCTIONS]] static void Across(const float* earlier, const float* later, bool alone,
                                                        int64_t count, float* cells) {
    const __m512i in_turn = _mm512_set_epi16(31, 15, 30, 14, 29, 13, 28, 12, 27, 11, 26, 10, 25, 9, 24, 8,  //
                                             23, 7, 22, 6, 21, 5, 20, 4, 19, 3, 18, 2, 17, 1, 16, 0);
    int64_t i = 0;
    for (; !alone && i + 16 <= count; i += 16) {
      const __m512i halves = Rounded(_mm512_loadu_ps(earlier + i), _mm512_loadu_ps(later + i));
      _mm512_storeu_si512(cells + i, _mm512_permutexvar_epi16(in_turn, halves));
    }
    InSoftware::Across(earlier + i, later + i, alone, count - i, cells + i);
  }
  [[LOCKSTEP_BFLOAT16_INSTRUCTIONS]] static void Along(const float* line, int64_t count, float* cells) {
    int64_t i = 0;
    for (; i + 32 <= count; i += 32)
      _mm512_storeu_si512(cells + i / 2, Rounded(_mm512_loadu_ps(line + i), _mm512_loadu_ps(line + i + 16)));
    InSoftware::Along(line + i, count - i, cells + i / 2);
  }
};

// A transposed block gives dense lines, and any other panels of `width` columns.
template <typename Rounding>
[[gnu::always_inline]] inline void Pair(const Matrix& block, int64_t width, float* cells) {
  const int64_t rows = DivideUp(block.rows, 2), stride = PanelStride(rows, width);
  if (block.transposed) {
    for (int64_t line = 0; line < block.columns; ++line)
      Rounding::Along(block.Line(line), block.rows, cells + line * rows);
    return;
  }
  for (int64_t row = 0; row < block.rows; row += 2, cells += width) {
    const bool alone = row + 1 == block.rows;
    const float *earlier = block.Line(row), *later = block.Line(alone ? row : row + 1);
    float* panel = cells;
    for (int64_t i = 0; i < block.columns; i += width, panel += stride)
      Rounding::Across(earlier + i, later + i, alone, std::min(width, block.columns - i), panel);
  }
}

LOCKSTEP_VECTORIZED void PairInSoftware(const Matrix block, int64_t width, float* cells) {
  Pair<InSoftware>(block, width, cells);
}

[[LOCKSTEP_BFLOAT16_INSTRUCTIONS, gnu::flatten]] void PairInHardware(const Matrix block, int64_t width, float* cells) {
  Pair<InHardware>(block, width, cells);
}

}  // namespace

void PairIntoPanels(const Matrix& block, int width, float* panels) {
  HasBfloat16Instructions() ? PairInHardware(block, width, panels) : PairInSoftware(block, width, panels);
}

Matrix PairRows(const Matrix& block, float* cells) {
  const int64_t rows = DivideUp(block.rows, 2);
  PairIntoPanels(block, block.columns, cells);
  return block.transposed ? Matrix::Dense(cells, block.columns, rows).t() : Matrix::Dense(cells, rows, block.columns);
}

}  // namespace lockstep::models
