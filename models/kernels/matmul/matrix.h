#ifndef MODELS_KERNELS_MATMUL_MATRIX_H_
#define MODELS_KERNELS_MATMUL_MATRIX_H_

#include <cstdint>

namespace lockstep::models {

// A view of floats that lie in lines: its rows, or its columns if it is transposed.
struct Matrix {
  float* data;
  int64_t rows, columns;
  int64_t stride;                    // From one line to the next.
  const int64_t* offsets = nullptr;  // If set, where each line starts, in place of the stride.
  bool transposed = false;

  static Matrix Dense(const float* data, int64_t rows, int64_t columns) {
    return {const_cast<float*>(data), rows, columns, columns};
  }

  int64_t lines() const { return transposed ? columns : rows; }
  int64_t line_length() const { return transposed ? rows : columns; }
  float* Line(int64_t line) const { return data + (offsets != nullptr ? offsets[line] : line * stride); }

  Matrix t() const { return {data, columns, rows, stride, offsets, !transposed}; }

  // Up to `count` rows, from `first` on.
  Matrix Rows(int64_t first, int64_t count) const {
    Matrix part = *this;
    part.rows = count < rows - first ? count : rows - first;
    if (transposed) {
      part.data += first;
    } else if (offsets != nullptr) {
      part.offsets += first;
    } else {
      part.data += first * stride;
    }
    return part;
  }
  Matrix Columns(int64_t first, int64_t count) const { return t().Rows(first, count).t(); }
};

inline int64_t DivideUp(int64_t count, int64_t divisor) { return (count + divisor - 1) / divisor; }

}  // namespace lockstep::models

#endif  // MODELS_KERNELS_MATMUL_MATRIX_H_
