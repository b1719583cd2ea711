#ifndef TRAINERS_LIBRARY_EVALUATION_H_
#define TRAINERS_LIBRARY_EVALUATION_H_

#include <ATen/core/Tensor.h>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "comm/job.h"
#include "trainers/record/record.h"

namespace lockstep::trainers {

// The means of what `test` gives for each batch of `count` samples, as Run::Evaluate describes. All ranks call it.
absl::StatusOr<Figures> EvaluateBatches(int64_t count, int64_t batch_size, comm::Job& job,
                                        absl::FunctionRef<Figures(const at::Tensor& rows)> test);

}  // namespace lockstep::trainers

#endif  // TRAINERS_LIBRARY_EVALUATION_H_
