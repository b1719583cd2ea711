// Counts what the host asks of the GPU in each training step, and prints it under --counts.
#ifndef TOOLS_GPU_DOUBLE_COUNTS_H_
#define TOOLS_GPU_DOUBLE_COUNTS_H_

#include <cuda_runtime_api.h>

namespace lockstep::gpu_double {

enum class Call { kKernel, kLibrary, kCopy, kNccl, kGraph, kHostWait };

// What is captured counts for nothing, and a launch of the graph for one. So do waits with no launch between them.
void Count(Call call, cudaStream_t stream);

// The optimizer's kernel, or a graph, has been launched.
void EndStep(cudaStream_t stream);

}  // namespace lockstep::gpu_double

#endif  // TOOLS_GPU_DOUBLE_COUNTS_H_
