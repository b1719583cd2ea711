#include <ATen/ops/stack.h>
#include <ATen/ops/var_mean.h>
#include <torch/csrc/autograd/custom_function.h>

#include "lockstep/kernels.h"
#include "models/kernels/kernel_node.h"

namespace lockstep::models {
namespace {

using torch::autograd::AutogradContext;
using torch::autograd::variable_list;

constexpr int64_t kAllButChannels[] = {0, 2, 3};

at::Tensor ByChannel(const at::Tensor& values) { return values.view({1, -1, 1, 1}); }

struct HeldGather : torch::CustomClassHolder {
  ReplicaGather gather;
};

// Statistics are gathered and then added on each rank, so the plugin's order of summation plays no part.
struct SynchronizedBatchNorm : torch::autograd::Function<SynchronizedBatchNorm> {
  static at::Tensor forward(AutogradContext* context, const at::Tensor& input, const at::Tensor& weight,
                            const at::Tensor& bias, const BatchNormState* state, const ReplicaGather* gather) {
    const at::Tensor x = input.to(weight.scalar_type());
    const auto [own_variance, own_mean] = at::var_mean(x, at::IntArrayRef(kAllButChannels), /*unbiased=*/false);
    const at::Tensor all = (*gather)(at::stack({own_mean, own_variance}));
    const at::Tensor means = all.select(1, 0), mean = means.mean(0);
    const at::Tensor variance = all.select(1, 1).add(means.sub(mean).square_()).mean(0);
    const double count = static_cast<double>(all.size(0)) * x.numel() / x.size(1);
    state->running_mean.lerp_(mean, state->momentum);
    state->running_var.lerp_(variance.mul(count / (count - 1)), state->momentum);

    const at::Tensor inverse = variance.add(state->epsilon).rsqrt_();
    const at::Tensor normalized = x.sub(ByChannel(mean)).mul_(ByChannel(inverse));
    auto held = c10::make_intrusive<HeldGather>();
    held->gather = *gather;
    context->saved_data["gather"] = c10::IValue::make_capsule(std::move(held));
    context->saved_data["count"] = count;
    context->save_for_backward({normalized, inverse.mul(weight)});
    return ByChannel(bias).addcmul(normalized, ByChannel(weight)).to(input.scalar_type());
  }

  static variable_list backward(AutogradContext* context, variable_list gradients) {
    RefuseSecondDerivative();
    const variable_list saved = context->get_saved_variables();
    const at::Tensor &normalized = saved[0], &scale = saved[1];
    const at::Tensor gradient = gradients[0].to(normalized.scalar_type());
    const at::Tensor d_bias = gradient.sum(at::IntArrayRef(kAllButChannels));
    const at::Tensor d_weight = gradient.mul(normalized).sum(at::IntArrayRef(kAllButChannels));
    const auto held = context->saved_data["gather"].toCapsule();
    const at::Tensor means = static_cast<const HeldGather&>(*held)
                                 .gather(at::stack({d_bias, d_weight}))
                                 .sum(0)
                                 .div_(context->saved_data["count"].toDouble());
    const at::Tensor d_input =
        gradient.sub(ByChannel(means[0])).addcmul_(normalized, ByChannel(means[1]), -1).mul_(ByChannel(scale));
    return {d_input, d_weight, d_bias, {}, {}};
  }
};

}  // namespace

at::Tensor SyncBatchNorm(const at::Tensor& input, const BatchNormState& state, const ReplicaGather& gather) {
  return SynchronizedBatchNorm::apply(input, state.weight, state.bias, &state, &gather);
}

}  // namespace lockstep::models
