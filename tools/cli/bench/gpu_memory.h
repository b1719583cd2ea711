#ifndef TOOLS_CLI_BENCH_GPU_MEMORY_H_
#define TOOLS_CLI_BENCH_GPU_MEMORY_H_

#include <memory>

#include "absl/status/statusor.h"
#include "tools/cli/bench/measurement.h"

namespace lockstep::tools {

// The visible GPUs. Fails if there is none that this build can use.
absl::StatusOr<int> CountGpus();

// Makes a rank's GPU this thread's, and returns its index.
absl::StatusOr<int> TakeGpu(int local_rank);

// Its calls throw what LibTorch throws.
std::unique_ptr<Memory> NewGpuMemory(int gpu);

}  // namespace lockstep::tools

#endif  // TOOLS_CLI_BENCH_GPU_MEMORY_H_
