#ifndef TRAINERS_DEVICE_CUDA_CALLS_H_
#define TRAINERS_DEVICE_CUDA_CALLS_H_

#include <c10/core/Device.h>

#include <cstdint>
#include <functional>
#include <memory>

#include "absl/status/status.h"

// All that needs CUDA's headers. The rest of the GPU path is written against LibTorch's device-neutral interfaces, and
// is compiled and run in CPU builds too.
namespace lockstep::trainers {

extern const bool kBuiltWithCuda;

struct NativeStream {
  void* handle = nullptr;  // The cudaStream_t.
  bool capturing = false;
};
// This thread's current stream on `device`. Empty for the CPU.
NativeStream CurrentStream(c10::Device device);

// How often LibTorch has found this GPU out of memory, whether or not anyone was told. 0 for the CPU.
int64_t FailedAllocations(c10::Device device);

// Work that is recorded once and then replayed on the same memory. It has several sources of random numbers, each
// seeded anew before a replay.
class StepGraph {
 public:
  virtual ~StepGraph() = default;
  // Records what `enqueue` starts, without running it.
  virtual absl::Status Record(std::function<absl::Status()> enqueue) = 0;
  // While recording: what follows draws from `source`.
  virtual void DrawFrom(int source) = 0;
  virtual void Seed(int source, uint64_t seed) = 0;
  virtual absl::Status Replay() = 0;
};

// Null in a CPU build.
std::unique_ptr<StepGraph> NewCudaGraph(c10::Device device, int sources);

}  // namespace lockstep::trainers

#endif  // TRAINERS_DEVICE_CUDA_CALLS_H_
