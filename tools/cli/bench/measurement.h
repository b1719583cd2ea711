#ifndef TOOLS_CLI_BENCH_MEASUREMENT_H_
#define TOOLS_CLI_BENCH_MEASUREMENT_H_

#include <cstdint>
#include <optional>
#include <vector>

#include "absl/status/statusor.h"
#include "comm/communicator.h"
#include "tools/cli/bench/direct.h"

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

// The memory that a communicator's buffers lie in. This one is the host's.
class Memory {
 public:
  virtual ~Memory() = default;
  // Where `values` now lie in this memory. Each vector keeps its place for as long as this object lives.
  virtual void* Upload(std::vector<char>& values) { return values.data(); }
  virtual void Download(std::vector<char>& /*values*/) {}
  virtual void* stream() const { return nullptr; }
};

// All ranks must call it alike. Batches through `communicator` alternate with batches of `direct`, if that isn't null.
absl::StatusOr<Measurement> Measure(const Trial& trial, comm::Communicator& communicator, const DirectLibrary* direct,
                                    Memory* gpu_memory = nullptr);

// nccl-tests' factor from a collective's bandwidth to that of the busiest link.
double BusFactor(Collective collective, int ranks);

}  // namespace lockstep::tools

#endif  // TOOLS_CLI_BENCH_MEASUREMENT_H_
