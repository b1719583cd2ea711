#ifndef MODELS_KERNELS_MATMUL_PAIRING_H_
#define MODELS_KERNELS_MATMUL_PAIRING_H_

#include "models/kernels/matmul/matrix.h"

// Rounds a block of a matmul's factor to bfloat16, and joins each two rows into one of cells.
namespace lockstep::models {

// Returns a view of `cells`, which has lines in the same direction.
Matrix PairRows(const Matrix& block, float* cells);

// PairRows and PackPanels in one pass, for a block that is not transposed.
void PairIntoPanels(const Matrix& block, int width, float* panels);

}  // namespace lockstep::models

#endif  // MODELS_KERNELS_MATMUL_PAIRING_H_
