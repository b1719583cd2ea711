#include <ATen/ops/addmm.h>
#include <ATen/ops/linear.h>
#include <ATen/ops/mm.h>
#include <ATen/ops/sum.h>
#include <ATen/ops/threshold_backward.h>

#include "models/kernels/gradient_receiver.h"
#include "models/kernels/kernel_support.h"
#include "models/kernels/kernels.h"

namespace lockstep::models {
namespace {

// One autograd node in place of three, which writes its gradients where they are wanted.
struct FusedLinear : torch::autograd::Function<FusedLinear> {
  static at::Tensor forward(AutogradContext* context, const at::Tensor& input, const at::Tensor& weight,
                            const at::Tensor& bias, Activation activation) {
    const at::AutoDispatchBelowADInplaceOrView untracked;
    at::Tensor output = AddAndActivate(at::addmm(bias, input, weight.t()), {}, activation);
    context->save_for_backward({input, weight, bias, activation == Activation::kRelu ? output : at::Tensor()});
    return output;
  }

  static variable_list backward(AutogradContext* context, variable_list gradients) {
    RefuseSecondDerivative();
    const variable_list saved = context->get_saved_variables();
    const at::Tensor &input = saved[0], &weight = saved[1], &bias = saved[2], &rectified = saved[3];
    const at::AutoDispatchBelowADInplaceOrView untracked;
    const at::Tensor gradient = rectified.defined() ? at::threshold_backward(gradients[0], rectified, 0) : gradients[0];
    variable_list result(4);
    if (context->needs_input_grad(0)) result[0] = gradient.mm(weight);
    if (context->needs_input_grad(1)) at::mm_out(result[1] = NewGradientOf(weight), gradient.t(), input);
    if (context->needs_input_grad(2)) at::sum_out(result[2] = NewGradientOf(bias), gradient, {0});
    return result;
  }
};

}  // namespace

at::Tensor Linear(const at::Tensor& input, const at::Tensor& weight, const at::Tensor& bias, Activation activation) {
  if (IsPlainFloat(input) && input.dim() == 2) return FusedLinear::apply(input, weight, bias, activation);
  return AddAndActivate(at::linear(input, weight, bias), {}, activation);
}

}  // namespace lockstep::models
