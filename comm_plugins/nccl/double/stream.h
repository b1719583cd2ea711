// The part of the CUDA runtime's test double that the double of NCCL builds on.
#ifndef LOCKSTEP_COMM_PLUGINS_NCCL_DOUBLE_STREAM_H_
#define LOCKSTEP_COMM_PLUGINS_NCCL_DOUBLE_STREAM_H_

#include <cuda_runtime_api.h>

#include <functional>
#include <memory>

namespace lockstep::cuda_double {

// Runs a kernel on the stream's thread, a little later. Under capture it goes into the graph instead, which holds
// `resource` until the graph is destroyed.
void Launch(cudaStream_t stream, std::function<void()> kernel, std::shared_ptr<void> resource = nullptr);

bool IsCapturing(cudaStream_t stream);
int DeviceOf(cudaStream_t stream);

// A device pointer is an address that faults when the host uses it. This gives the memory behind it.
char* Resolve(const void* device_pointer);

// Ends the process, for a misuse that the real libraries wouldn't report.
void Require(bool condition, const char* rule);

}  // namespace lockstep::cuda_double

#endif  // LOCKSTEP_COMM_PLUGINS_NCCL_DOUBLE_STREAM_H_
