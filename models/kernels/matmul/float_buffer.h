#ifndef MODELS_KERNELS_MATMUL_FLOAT_BUFFER_H_
#define MODELS_KERNELS_MATMUL_FLOAT_BUFFER_H_

#include <c10/core/CPUAllocator.h>

#include <cstdint>

namespace lockstep::models {

// Uninitialized memory from where tensors get theirs, without the cost of a tensor.
class FloatBuffer {
 public:
  explicit FloatBuffer(int64_t count) : memory_(c10::GetCPUAllocator()->allocate(count * sizeof(float))) {}
  float* data() const { return static_cast<float*>(memory_.get()); }

 private:
  c10::DataPtr memory_;
};

}  // namespace lockstep::models

#endif  // MODELS_KERNELS_MATMUL_FLOAT_BUFFER_H_
