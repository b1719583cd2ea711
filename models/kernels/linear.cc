// A linear layer and its activation as one autograd node, which writes its gradients where they are wanted.

#include <ATen/ops/addmm.h>
#include <ATen/ops/linear.h>
#include <ATen/ops/mm.h>
#include <ATen/ops/sum.h>
#include <ATen/ops/threshold_backward.h>

#include "lockstep/kernels.h"
#include "models/kernels/gradient_receiver.h"
#include "models/kernels/kernel_support.h"
#include "models/kernels/small_linear.h"

namespace lockstep::models {
namespace {

void Differentiate(const LinearOperands& operands, const at::Tensor& gradient, LinearOperands& gradients) {
  if (gradients.input.defined()) at::mm_out(gradients.input, gradient, operands.weight);
  if (gradients.weight.defined()) at::mm_out(gradients.weight, gradient.t(), operands.input);
  if (gradients.bias.defined()) at::sum_out(gradients.bias, gradient, {0});
}

struct FusedLinear : torch::autograd::Function<FusedLinear> {
  static at::Tensor forward(AutogradContext* context, const at::Tensor& input, const at::Tensor& weight,
                            const at::Tensor& bias, Activation activation) {
    const at::AutoDispatchBelowADInplaceOrView untracked;
    const LinearOperands operands{input, weight, bias};
    at::Tensor output = IsSmall(operands) ? SmallLinear(operands, activation)
                                          : AddAndActivate(at::addmm(bias, input, weight.t()), {}, activation);
    context->save_for_backward({input, weight, bias, activation == Activation::kRelu ? output : at::Tensor()});
    return output;
  }

  static variable_list backward(AutogradContext* context, variable_list gradients) {
    RefuseSecondDerivative();
    const variable_list saved = context->get_saved_variables();
    const LinearOperands operands{saved[0], saved[1], saved[2]};
    const at::Tensor& rectified = saved[3];
    const at::AutoDispatchBelowADInplaceOrView untracked;
    LinearOperands result;
    if (context->needs_input_grad(0)) result.input = NewFloats(operands.input.sizes());
    if (context->needs_input_grad(1)) result.weight = NewGradientOf(operands.weight);
    if (context->needs_input_grad(2)) result.bias = NewGradientOf(operands.bias);
    if (IsSmall(operands)) {
      SmallLinearBackward(operands, rectified, gradients[0].contiguous(), result);
    } else {
      Differentiate(operands, rectified.defined() ? at::threshold_backward(gradients[0], rectified, 0) : gradients[0],
                    result);
    }
    return {std::move(result.input), std::move(result.weight), std::move(result.bias), {}};
  }
};

}  // namespace

at::Tensor Linear(const at::Tensor& input, const at::Tensor& weight, const at::Tensor& bias, Activation activation) {
  if (IsPlainFloat(input) && input.dim() == 2) return FusedLinear::apply(input, weight, bias, activation);
  return AddAndActivate(at::linear(input, weight, bias), {}, activation);
}

}  // namespace lockstep::models
