#ifndef TRAINERS_API_GATHER_H_
#define TRAINERS_API_GATHER_H_

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "comm/job.h"
#include "trainers/engine/engine.h"

namespace lockstep::trainers {

// Between passes: calls `work` for each of this process's replicas, with a copy of its buffers, and gives all ranks
// the results of all replicas. Those may differ in their number of rows alone.
absl::StatusOr<std::vector<at::Tensor>> GatherReplicas(Engine& engine, comm::Job& job, Position position,
                                                       absl::FunctionRef<at::Tensor(int replica, uint64_t seed)> work);

}  // namespace lockstep::trainers

#endif  // TRAINERS_API_GATHER_H_
