#include <ATen/core/LegacyTypeDispatch.h>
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

std::vector<at::Tensor> Backward(const BackwardInputs& in) {
  const at::Tensor &log_chances = in.saved[0], &labels = in.saved[1];
  const at::Tensor picked = NewFloats(log_chances.sizes());
  std::fill_n(FloatsOf(picked), picked.numel(), 0);
  const float share = -*FloatsOf(in.gradient) / labels.numel();
  for (float* row = FloatsOf(picked); const int64_t label : ValuesOf(labels)) {
    row[label] = share;
    row += picked.size(1);
  }
  return {at::cpu::_log_softmax_backward_data(picked, log_chances, 1, at::kFloat)};
}

// The exponentials stay LibTorch's, as the C library's differ from host to host.
at::Tensor LogSoftmax(const at::Tensor& logits) {
  const at::AutoDispatchBelowADInplaceOrView untracked;
  return at::cpu::_log_softmax(logits, 1, /*half_to_float=*/false);
}

// One autograd node in place of two.
at::Tensor FusedCrossEntropy(const at::Tensor& logits, const at::Tensor& labels) {
  const at::Tensor log_chances = LogSoftmax(logits), loss = NewFloats({});
  double sum = 0;
  for (const float* row = FloatsOf(log_chances); const int64_t label : ValuesOf(labels)) {
    sum -= row[label];
    row += logits.size(1);
  }
  *FloatsOf(loss) = sum / labels.numel();
  return Differentiable("CrossEntropy", loss, {logits}, {log_chances, labels}, Backward);
}

bool HasPlainLabels(const at::Tensor& logits, const at::Tensor& labels) {
  return labels.is_cpu() && labels.scalar_type() == at::kLong && labels.dim() == 1 && labels.is_contiguous() &&
         labels.size(0) == logits.size(0) &&
         std::ranges::all_of(ValuesOf(labels), [&](int64_t label) { return label >= 0 && label < logits.size(1); });
}

}  // namespace

at::Tensor CrossEntropy(const at::Tensor& logits, const at::Tensor& labels) {
  if (IsPlainFloat(logits) && logits.dim() == 2 && HasPlainLabels(logits, labels))
    return FusedCrossEntropy(logits, labels);
  return at::cross_entropy_loss(logits, labels);
}

}  // namespace lockstep::models
