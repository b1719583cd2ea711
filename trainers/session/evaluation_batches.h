#ifndef TRAINERS_SESSION_EVALUATION_BATCHES_H_
#define TRAINERS_SESSION_EVALUATION_BATCHES_H_

#include <cstdint>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "comm/job.h"
#include "trainers/optim/schedule.h"

namespace lockstep::trainers {

// Cuts `count` samples into batches that are the same for any number of ranks, and has one rank run `test` on each.
// All ranks call it, and all get every batch's result, in order.
absl::StatusOr<std::vector<std::string>> TestEachBatch(int64_t count, int64_t batch_size, comm::Job& job,
                                                       absl::FunctionRef<std::string(BatchRange)> test);

}  // namespace lockstep::trainers

#endif  // TRAINERS_SESSION_EVALUATION_BATCHES_H_
