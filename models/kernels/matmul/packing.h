#ifndef MODELS_KERNELS_MATMUL_PACKING_H_
#define MODELS_KERNELS_MATMUL_PACKING_H_

#include <cstdint>

#include "models/kernels/matmul/matrix.h"

// Copies blocks of a matmul's factors into the form that a micro-kernel reads. A block's rows run along the sum.
namespace lockstep::models {

// In floats. The extra cache line keeps the panels from competing for one set of the cache.
inline int64_t PanelStride(int64_t rows, int width) { return DivideUp(rows * width, 16) * 16 + 16; }

// Cuts `block` into panels of `width` columns, each dense by rows. `width` is a tile's height or its width.
void PackPanels(const Matrix& block, int width, float* panels);

}  // namespace lockstep::models

#endif  // MODELS_KERNELS_MATMUL_PACKING_H_
