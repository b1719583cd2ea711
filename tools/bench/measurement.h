#ifndef TOOLS_BENCH_MEASUREMENT_H_
#define TOOLS_BENCH_MEASUREMENT_H_

#include <cstdint>
#include <optional>

#include "absl/status/statusor.h"
#include "comm/communicator.h"
#include "tools/bench/direct.h"

namespace lockstep::tools {

struct Trial {
  Collective collective = Collective::kAllReduce;
  size_t bytes = 0;  // Of the larger buffer. Rounded down to whole elements, for each rank where it is shared out.
  comm::DataType dtype = comm::DataType::kFloat32;
  comm::ReduceOp op = comm::ReduceOp::kSum;
  int root = 0;
  int warmup_iterations = 5;
  int iterations = 20;
  bool check = true;
};

// The same on all ranks.
struct Measurement {
  size_t bytes = 0;
  size_t count = 0;    // Elements, for each rank where the buffer is shared out.
  double seconds = 0;  // For one call: each rank's median over the batches, averaged.
  std::optional<double> direct_seconds;
  std::optional<int64_t> wrong;  // Elements, on all ranks together.
};

// All ranks must call it alike. Batches through `communicator` alternate with batches of `direct`, if that isn't null.
absl::StatusOr<Measurement> Measure(const Trial& trial, comm::Communicator& communicator, const DirectLibrary* direct);

// nccl-tests' factor from a collective's bandwidth to that of the busiest link.
double BusFactor(Collective collective, int ranks);

}  // namespace lockstep::tools

#endif  // TOOLS_BENCH_MEASUREMENT_H_
