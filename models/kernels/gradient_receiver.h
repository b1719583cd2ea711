#ifndef MODELS_KERNELS_GRADIENT_RECEIVER_H_
#define MODELS_KERNELS_GRADIENT_RECEIVER_H_

#include <ATen/core/Tensor.h>
#include <ATen/ops/empty_like.h>
#include <torch/csrc/autograd/function_hook.h>
#include <torch/csrc/autograd/variable.h>

namespace lockstep::models {

// A parameter's hook that can say where it wants the gradient. Autograd adopts a gradient that nothing else refers
// to, so what a layer writes there is never copied.
class GradientReceiver : public torch::autograd::PostAccumulateGradHook {
 public:
  // A new tensor over memory laid out like the parameter, or an undefined one. The memory is handed out once in a
  // backward pass, since a tied weight's layers must not overwrite each other.
  virtual at::Tensor TakeDestination() = 0;
};

// Uninitialized memory for the gradient of `parameter`.
inline at::Tensor NewGradientOf(const at::Tensor& parameter) {
  if (parameter.requires_grad() && parameter.is_leaf()) {
    auto* receiver = dynamic_cast<GradientReceiver*>(torch::autograd::impl::post_acc_grad_hooks(parameter).get());
    if (at::Tensor destination = receiver ? receiver->TakeDestination() : at::Tensor(); destination.defined()) {
      return destination;
    }
  }
  return at::empty_like(parameter);
}

}  // namespace lockstep::models

#endif  // MODELS_KERNELS_GRADIENT_RECEIVER_H_
