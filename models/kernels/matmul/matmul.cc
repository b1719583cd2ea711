// The right factor is packed in blocks that stay in the second-level cache. Six rows of the left factor at a time, read
// where they lie, pass over a whole block. So a row may be any pixel, and the result is written along its rows.

#include "models/kernels/matmul/matmul.h"

#include <ATen/Parallel.h>

#include <algorithm>
#include <memory>

#include "models/kernels/matmul/packing.h"
#include "models/kernels/matmul/pairing.h"

namespace lockstep::models {
namespace {

// Of a block of the right factor.
constexpr int64_t kBlockCells = 48 << 10, kLeastDepth = 256, kMostDepth = 1024;
// Of a block of the left factor, which is packed too if it is transposed.
constexpr int64_t kBlockRows = 16 * kTileRows, kTransposedDepth = 128;
constexpr int64_t kMostWidth = 64;
constexpr int64_t kLeastMultipliesAThread = 1 << 18;
constexpr int64_t kLine = 16;  // Floats in a cache line.

struct Scratch {
  static constexpr int64_t kRoom = 2 * std::max(kBlockCells, kMostDepth* kMostWidth);
  alignas(64) float right[kRoom], left[kRoom], pairs[kRoom], edge[kTileRows * kMostWidth];
};

// Asks for a matrix's memory bit by bit, so that it arrives behind the arithmetic.
class Prefetcher {
 public:
  Prefetcher(const Matrix& matrix, int64_t turns)
      : matrix_(matrix), share_(DivideUp(matrix.lines() * DivideUp(matrix.line_length(), kLine), turns)) {}

  void TakeTurn() {
    for (int64_t left = share_; left > 0 && line_ < matrix_.lines();) {
      const float* start = matrix_.Line(line_);
      for (; left > 0 && at_ < matrix_.line_length(); --left, at_ += kLine) __builtin_prefetch(start + at_, 0, 2);
      if (at_ >= matrix_.line_length()) at_ = 0, ++line_;
    }
  }

 private:
  Matrix matrix_;
  int64_t share_, line_ = 0, at_ = 0;
};

// One thread's share of a matmul.
class Product {
 public:
  Product(const MicroKernel& kernel, int64_t depth) : kernel_(kernel), depth_(depth), scratch_(OwnScratch()) {}

  void Compute(const Matrix& left, const Matrix& right, const Matrix& result, bool add) {
    constexpr int64_t kLikelyCached = 128 << 10;
    prefetches_ = (left.rows + right.columns) * right.rows > kLikelyCached;
    const int64_t width = kernel_.width(), panels = DivideUp(right.columns, width);
    const int64_t most_panels = std::max<int64_t>(1, kBlockCells / std::max(depth_, kLine) / width);
    const int64_t columns = DivideUp(panels, DivideUp(panels, most_panels)) * width;
    const auto block_at = [&](int64_t term, int64_t column) {
      return Factors{left.Columns(term, depth_), right.Rows(term, depth_).Columns(column, columns)};
    };
    for (int64_t column = 0; column < right.columns; column += columns) {
      for (int64_t term = 0; term < right.rows; term += depth_) {
        tile_.add = add || term > 0;
        const int64_t next_term = term + depth_ < right.rows ? term + depth_ : 0;
        const int64_t next_column = next_term > 0 ? column : column + columns;
        MultiplyBlock(block_at(term, column),
                      next_column < right.columns ? block_at(next_term, next_column) : Factors{},
                      result.Columns(column, columns));
      }
    }
  }

 private:
  struct Factors {
    Matrix left, right;
  };

  static Scratch& OwnScratch() {
    thread_local const std::unique_ptr<Scratch> scratch = std::make_unique_for_overwrite<Scratch>();
    return *scratch;
  }

  // The last panel has only the vectors that it needs, so that a narrow factor takes less of the cache.
  void PackRight(const Matrix& block) {
    const auto pack = [this](const Matrix& part, int width, float* panels) {
      if (kernel_.bfloat16 && !part.transposed) return PairIntoPanels(part, width, panels);
      PackPanels(kernel_.bfloat16 ? PairRows(part, scratch_.pairs) : part, width, panels);
    };
    tile_.depth = kernel_.bfloat16 ? DivideUp(block.rows, 2) : block.rows;
    const int64_t width = kernel_.width(), whole = block.columns / width, rest = block.columns % width;
    if (whole > 0) pack(block.Columns(0, whole * width), width, scratch_.right);
    if (rest == 0) return;
    const int64_t last_width = DivideUp(rest, kernel_.lanes) * kernel_.lanes;
    float* last = scratch_.right + whole * PanelStride(tile_.depth, width);
    // What is left in the spare lanes might be subnormal, and slow.
    if (rest < last_width) std::fill_n(last, tile_.depth * last_width, 0);
    pack(block.Columns(whole * width, rest), last_width, last);
  }

  // Returns its cells. If they are transposed, each tile's rows are a panel.
  Matrix PackLeft(const Matrix& block) {
    Matrix cells = kernel_.bfloat16 ? PairRows(block.t(), scratch_.pairs).t() : block;
    tile_.left_step = cells.transposed ? cells.stride : 1;
    panel_stride_ = kTileRows;
    if (!cells.transposed || kernel_.bfloat16) return cells;  // Paired rows are a compact copy already.
    PackPanels(cells.t(), kTileRows, scratch_.left);
    cells.data = scratch_.left;
    tile_.left_step = kTileRows;
    panel_stride_ = PanelStride(tile_.depth, kTileRows);
    return cells;
  }

  void MultiplyBlock(const Factors& block, const Factors& next, const Matrix& result) {
    const Matrix& left = block.left;
    PackRight(block.right);
    const int64_t panels = DivideUp(result.columns, kernel_.width());
    Prefetcher right_ahead(next.right, DivideUp(left.rows, kTileRows) * panels);
    for (int64_t first = 0; first < left.rows; first += kBlockRows) {
      const Matrix cells = PackLeft(left.Rows(first, kBlockRows));
      Prefetcher left_ahead(
          first + kBlockRows < left.rows ? left.Rows(first + kBlockRows, kBlockRows) : next.left.Rows(0, kBlockRows),
          DivideUp(cells.rows, kTileRows) * panels);
      for (int64_t top = 0; top < cells.rows; top += kTileRows) {
        const int64_t rows = std::min<int64_t>(kTileRows, cells.rows - top);
        for (int64_t i = 0; i < rows; ++i) {
          tile_.left[i] = cells.transposed ? cells.data + top / kTileRows * panel_stride_ + i : cells.Line(top + i);
          tile_.result[i] = result.Line(first + top + i);
        }
        tile_.right = scratch_.right;
        for (int64_t columns = result.columns; columns > 0; columns -= kernel_.width()) {
          if (prefetches_) right_ahead.TakeTurn();
          if (prefetches_) left_ahead.TakeTurn();
          ComputeNextTile(rows, std::min<int64_t>(columns, kernel_.width()));
        }
      }
    }
  }

  void ComputeNextTile(int64_t rows, int64_t columns) {
    const bool whole = columns == kernel_.width();
    const MicroKernel::Function compute =
        kernel_.by_shape[(whole ? kernel_.vectors : DivideUp(columns, kernel_.lanes)) - 1][rows - 1];
    if (whole || columns % kernel_.lanes == 0) {
      compute(tile_);
      for (int64_t i = 0; i < rows; ++i) tile_.result[i] += columns;
      tile_.right += PanelStride(tile_.depth, columns);
      return;
    }
    // Vectors would reach past the result's edge.
    Tile edge = tile_;
    for (int64_t i = 0; i < rows; ++i) edge.result[i] = scratch_.edge + i * kMostWidth;
    edge.add = false;
    compute(edge);
    for (int64_t i = 0; i < rows; ++i) {
      for (int64_t j = 0; j < columns; ++j)
        tile_.result[i][j] = tile_.add ? edge.result[i][j] + tile_.result[i][j] : edge.result[i][j];
    }
  }

  const MicroKernel& kernel_;
  const int64_t depth_;
  Scratch& scratch_;
  Tile tile_{};
  int64_t panel_stride_ = 0;  // Of the left factor.
  bool prefetches_ = false;
};

// The terms that are added in registers. It fixes the rounding, so it depends on the shape alone.
int64_t BlockDepth(const Matrix& left, const Matrix& right) {
  const int64_t most =
      left.transposed ? kTransposedDepth : std::clamp(kBlockCells / right.columns, kLeastDepth, kMostDepth);
  return DivideUp(DivideUp(right.rows, DivideUp(right.rows, most)), 2) * 2;
}

}  // namespace

void Multiply(const MicroKernel& kernel, const Matrix& left, const Matrix& right, const Matrix& result, bool add) {
  // Each thread reads all of one factor, which should be the smaller. But a weight's gradient that is larger than its
  // factors is cut by rows, as the optimizer cuts it, so that each part stays in one core's cache.
  const bool by_rows = result.rows >= result.columns || (left.transposed && result.rows > right.rows);
  const int64_t unit = by_rows ? 2 : kernel.width(), length = by_rows ? result.rows : result.columns;
  const int64_t multiplies = result.rows * result.columns * left.columns / length * unit;
  at::parallel_for(0, DivideUp(length, unit), DivideUp(kLeastMultipliesAThread, multiplies),
                   [&](int64_t begin, int64_t end) {
                     const int64_t first = begin * unit, count = (end - begin) * unit;
                     Product product(kernel, BlockDepth(left, right));
                     by_rows ? product.Compute(left.Rows(first, count), right, result.Rows(first, count), add)
                             : product.Compute(left, right.Columns(first, count), result.Columns(first, count), add);
                   });
}

}  // namespace lockstep::models
