// Streams, events and graphs. Each stream is a thread, and capture stores what the thread would have run.
#ifndef TOOLS_GPU_DOUBLE_STREAM_H_
#define TOOLS_GPU_DOUBLE_STREAM_H_

#include <cuda_runtime_api.h>

#include <functional>
#include <string_view>
#include <vector>

#include "tools/gpu/double/access_log.h"

namespace lockstep::gpu_double {

struct Launch {
  std::string_view name;  // Lives for ever.
  std::vector<Access> accesses;
  std::function<void()> run;  // On the stream's thread. A graph keeps it, and what it holds, until it is destroyed.
};

// Fails the process if the launch races with another stream, or uses another GPU's memory.
cudaError_t Enqueue(cudaStream_t stream, Launch launch);

// The error that any launch on `stream` would get.
cudaError_t CheckLaunch(cudaStream_t stream);

// For a call that may wait for the GPU: it spoils the captures that forbid it, and is then an error.
cudaError_t CheckNotCapturing();

bool IsCapturing(cudaStream_t stream);

void ForgetAccesses(const void* pointer, size_t bytes);

// No clock covers host memory. A launch that writes it starts late, so that a host which doesn't wait sees stale data.
void RunLate();

}  // namespace lockstep::gpu_double

#endif  // TOOLS_GPU_DOUBLE_STREAM_H_
