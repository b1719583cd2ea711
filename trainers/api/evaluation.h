#ifndef TRAINERS_API_EVALUATION_H_
#define TRAINERS_API_EVALUATION_H_

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <string>
#include <vector>

#include "trainers/record/record.h"

// What a program makes of each batch of an evaluation, as the bytes that ranks exchange. These may throw.
namespace lockstep::trainers {

// The figure "weight", or else `rows`, is the batch's weight.
std::string PackFigures(Figures figures, int64_t rows);
Figures MeanFigures(const std::vector<std::string>& batches);

// `outputs` has a row for each of the batch's.
std::string PackOutputs(const at::Tensor& outputs, int64_t rows);
at::Tensor JoinOutputs(const std::vector<std::string>& batches);

}  // namespace lockstep::trainers

#endif  // TRAINERS_API_EVALUATION_H_
