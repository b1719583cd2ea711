// The CUDA runtime's copies and fills.
#include <cuda_runtime_api.h>

#include <cstring>
#include <string>

#include "tools/gpu/double/counts.h"
#include "tools/gpu/double/device.h"
#include "tools/gpu/double/kernels.h"
#include "tools/gpu/double/memory.h"
#include "tools/gpu/double/stream.h"

namespace lockstep::gpu_double {
namespace {

cudaError_t CopyToDevice(void* to, const void* from, size_t bytes, cudaStream_t stream) {
  Launch launch{"a copy to the device", {{to, bytes, true}}};
  if (IsPinned(from) || IsCapturing(stream)) {
    launch.run = [to = Behind(to), from, bytes] { std::memcpy(to, from, bytes); };
  } else {
    // Pageable memory is staged before the call returns.
    launch.run = [to = Behind(to), staged = std::string(static_cast<const char*>(from), bytes)] {
      staged.copy(to, staged.size());
    };
  }
  return Enqueue(stream, std::move(launch));
}

cudaError_t CopyToHost(void* to, const void* from, size_t bytes, cudaStream_t stream) {
  const auto copy = [to, from = Behind(from), bytes] {
    RunLate();
    std::memcpy(to, from, bytes);
  };
  RETURN_IF_CUDA_FAILS(Enqueue(stream, {"a copy to the host", {{from, bytes}}, copy}));
  return IsPinned(to) || IsCapturing(stream) ? cudaSuccess : cudaStreamSynchronize(stream);
}

}  // namespace

extern "C" {

cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind kind, cudaStream_t stream) {
  if (bytes == 0) return cudaSuccess;
  Count(Call::kCopy, stream);
  if (kind == cudaMemcpyHostToDevice) return CopyToDevice(to, from, bytes, stream);
  if (kind == cudaMemcpyDeviceToHost) return CopyToHost(to, from, bytes, stream);
  if (OperatorScope::Absorb()) return cudaSuccess;
  return Enqueue(stream, {"a copy", {{from, bytes}, {to, bytes, true}}, [to = Behind(to), from = Behind(from), bytes] {
                            std::memmove(to, from, bytes);
                          }});
}

cudaError_t cudaMemcpy(void* to, const void* from, size_t bytes, cudaMemcpyKind kind) {
  RETURN_IF_CUDA_FAILS(cudaMemcpyAsync(to, from, bytes, kind, nullptr));
  return cudaStreamSynchronize(nullptr);
}

cudaError_t cudaMemsetAsync(void* to, int value, size_t bytes, cudaStream_t stream) {
  if (bytes == 0) return cudaSuccess;
  Count(Call::kKernel, stream);
  if (OperatorScope::Absorb()) return cudaSuccess;
  return Enqueue(stream,
                 {"a fill", {{to, bytes, true}}, [to = Behind(to), value, bytes] { std::memset(to, value, bytes); }});
}

}  // extern "C"
}  // namespace lockstep::gpu_double
