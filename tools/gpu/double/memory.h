// Device memory is address space that faults when the host touches it, with ordinary memory behind it.
#ifndef TOOLS_GPU_DOUBLE_MEMORY_H_
#define TOOLS_GPU_DOUBLE_MEMORY_H_

#include <cstddef>
#include <memory>

namespace lockstep::gpu_double {

// What one cudaMalloc gave. The memory stays mapped while a launch still holds it.
struct Allocation {
  Allocation(size_t bytes, int device);
  Allocation(const Allocation&) = delete;
  ~Allocation();

  const size_t bytes;
  const int device;
  char* const pointer;
};

// Null unless `pointer` lies in device memory.
std::shared_ptr<Allocation> FindAllocation(const void* pointer);

// The ordinary memory behind a device pointer.
char* Behind(const void* pointer);

bool IsPinned(const void* pointer);

}  // namespace lockstep::gpu_double

#endif  // TOOLS_GPU_DOUBLE_MEMORY_H_
