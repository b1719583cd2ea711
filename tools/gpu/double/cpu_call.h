#ifndef TOOLS_GPU_DOUBLE_CPU_CALL_H_
#define TOOLS_GPU_DOUBLE_CPU_CALL_H_

#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/cuda/PhiloxCudaState.h>

#include <optional>

namespace lockstep::gpu_double {

// One call of an operator, with CPU tensors over the memory behind its CUDA tensors. They own nothing, as a kernel's
// pointers don't.
struct CpuCall {
  c10::OperatorHandle op;
  c10::Stack arguments, results;
  std::optional<at::PhiloxCudaState> random;  // Where the GPU's generator stood.
  bool tf32 = false;

  // Fills the results and the arguments that the operator writes, by its CPU kernel. As on a GPU, half-precision
  // values are computed in float32, and rounded once.
  void Run() const;
};

// By the schema, which leaves out that BatchNorm updates its running statistics.
bool WritesArgument(const c10::OperatorHandle& op, size_t index);

// `value` with `change` applied to each defined tensor in it.
c10::IValue MapTensors(const c10::IValue& value, c10::function_ref<at::Tensor(const at::Tensor&)> change);

}  // namespace lockstep::gpu_double

#endif  // TOOLS_GPU_DOUBLE_CPU_CALL_H_
