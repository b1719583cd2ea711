#include <ATen/ops/_log_softmax_backward_data_cpu_dispatch.h>
#include <ATen/ops/_log_softmax_cpu_dispatch.h>
#include <ATen/ops/cross_entropy_loss.h>

#include <algorithm>
#include <span>

#include "lockstep/kernels.h"
#include "models/kernels/kernel_support.h"

namespace lockstep::models {
namespace {

std::span<const int64_t> ValuesOf(const at::Tensor& labels) {
  return {labels.const_data_ptr<int64_t>(), static_cast<size_t>(labels.numel())};
}

// One autograd node in place of two. The exponentials stay LibTorch's, as the C library's differ from host to host.
struct FusedCrossEntropy : torch::autograd::Function<FusedCrossEntropy> {
  static at::Tensor forward(AutogradContext* context, const at::Tensor& logits, const at::Tensor& labels) {
    const at::AutoDispatchBelowADInplaceOrView untracked;
    const at::Tensor log_chances = at::cpu::_log_softmax(logits, 1, /*half_to_float=*/false);
    context->save_for_backward({log_chances, labels});
    double sum = 0;
    for (const float* row = log_chances.const_data_ptr<float>(); const int64_t label : ValuesOf(labels)) {
      sum -= row[label];
      row += logits.size(1);
    }
    at::Tensor loss = NewFloats({});
    *loss.data_ptr<float>() = sum / labels.numel();
    return loss;
  }

  static variable_list backward(AutogradContext* context, variable_list gradients) {
    RefuseSecondDerivative();
    const variable_list saved = context->get_saved_variables();
    const at::Tensor &log_chances = saved[0], &labels = saved[1];
    const at::AutoDispatchBelowADInplaceOrView untracked;
    const at::Tensor picked = NewFloats(log_chances.sizes());
    std::fill_n(picked.data_ptr<float>(), picked.numel(), 0);
    const float share = -*gradients[0].const_data_ptr<float>() / labels.numel();
    for (float* row = picked.data_ptr<float>(); const int64_t label : ValuesOf(labels)) {
      row[label] = share;
      row += picked.size(1);
    }
    return {at::cpu::_log_softmax_backward_data(picked, log_chances, 1, at::kFloat), {}};
  }
};

bool HasPlainLabels(const at::Tensor& logits, const at::Tensor& labels) {
  return labels.is_cpu() && labels.scalar_type() == at::kLong && labels.dim() == 1 && labels.is_contiguous() &&
         labels.size(0) == logits.size(0) &&
         std::ranges::all_of(ValuesOf(labels), [&](int64_t label) { return label >= 0 && label < logits.size(1); });
}

}  // namespace

at::Tensor CrossEntropy(const at::Tensor& logits, const at::Tensor& labels) {
  if (IsPlainFloat(logits) && logits.dim() == 2 && HasPlainLabels(logits, labels))
    return FusedCrossEntropy::apply(logits, labels);
  return at::cross_entropy_loss(logits, labels);
}

}  // namespace lockstep::models
