// What the CUDA runtime keeps for each thread.
#ifndef TOOLS_GPU_DOUBLE_DEVICE_H_
#define TOOLS_GPU_DOUBLE_DEVICE_H_

#include <cuda_runtime_api.h>

namespace lockstep::gpu_double {

int CurrentDevice();

// Returns `error`, and keeps it for cudaGetLastError unless it is none.
cudaError_t Note(cudaError_t error);

}  // namespace lockstep::gpu_double

#define RETURN_IF_CUDA_FAILS(call)                                                                          \
  do {                                                                                                      \
    if (const cudaError_t error = (call); error != cudaSuccess) return ::lockstep::gpu_double::Note(error); \
  } while (false)

#endif  // TOOLS_GPU_DOUBLE_DEVICE_H_
