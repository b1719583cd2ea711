// The double can't run a GPU's machine code. It counts kernels and library calls, and operators.cc computes what the
// LibTorch operator that made them stands for.
#ifndef TOOLS_GPU_DOUBLE_KERNELS_H_
#define TOOLS_GPU_DOUBLE_KERNELS_H_

#include <cuda_runtime_api.h>

namespace lockstep::gpu_double {

// While it lives, this thread is inside an operator.
class OperatorScope {
 public:
  // Without `absorbing`, the thread is instead outside all operators.
  explicit OperatorScope(bool absorbing = true);
  OperatorScope(const OperatorScope&) = delete;
  ~OperatorScope();

  static bool Active();
  // Makes a launch part of the operator that this thread is in. False if it is in none.
  static bool Absorb(bool from_library = false);

  bool launched() const { return launched_; }
  bool called_library() const { return called_library_; }

 private:
  OperatorScope* outer_;
  bool launched_ = false;
  bool called_library_ = false;
};

}  // namespace lockstep::gpu_double

#endif  // TOOLS_GPU_DOUBLE_KERNELS_H_
