#include <ATen/ops/cross_entropy_loss.h>

#include <algorithm>
#include <numeric>
#include <span>

#include "lockstep/kernels.h"
#include "models/kernels/elementary.h"
#include "models/kernels/kernel_support.h"

namespace lockstep::models {
namespace {

std::span<const int64_t> ValuesOf(const at::Tensor& labels) {
  return {labels.const_data_ptr<int64_t>(), static_cast<size_t>(labels.numel())};
}

std::vector<at::Tensor> Backward(const BackwardInputs& in) {
  const at::Tensor &errors = in.saved[0], gradient = NewFloats(errors.sizes());
  const float share = *FloatsOf(in.gradient) / errors.size(0);
  std::transform(FloatsOf(errors), FloatsOf(errors) + errors.numel(), FloatsOf(gradient),
                 [share](float error) { return error * share; });
  return {gradient};
}

// It keeps each class's chance, less 1 for the label's.
at::Tensor FusedCrossEntropy(const at::Tensor& logits, const at::Tensor& labels) {
  const at::Tensor errors = NewFloats(logits.sizes()), loss = NewFloats({});
  const int64_t classes = logits.size(1);
  float* const first = FloatsOf(errors);
  std::copy_n(FloatsOf(logits), logits.numel(), first);
  double sum = 0;
  for (float* row = first; const int64_t label : ValuesOf(labels)) {
    const float largest = *std::max_element(row, row + classes);
    std::transform(row, row + classes, row, [largest](float logit) { return logit - largest; });
    sum -= row[label];
    row += classes;
  }
  Exponentiate(first, errors.numel());
  for (float* row = first; const int64_t label : ValuesOf(labels)) {
    const double total = std::accumulate(row, row + classes, 0.0), inverse = 1 / total, own = row[label] * inverse;
    sum += Logarithm(total);
    std::transform(row, row + classes, row, [inverse](float power) { return power * inverse; });
    row[label] = own - 1;
    row += classes;
  }
  *FloatsOf(loss) = sum / labels.numel();
  return Differentiable("CrossEntropy", loss, {logits}, {errors}, Backward);
}

bool HasPlainLabels(const at::Tensor& logits, const at::Tensor& labels) {
  return labels.is_cpu() && labels.scalar_type() == at::kLong && labels.dim() == 1 && labels.is_contiguous() &&
         labels.size(0) == logits.size(0) &&
         std::ranges::all_of(ValuesOf(labels), [&](int64_t label) { return label >= 0 && label < logits.size(1); });
}

}  // namespace

at::Tensor CrossEntropy(const at::Tensor& logits, const at::Tensor& labels) {
  if (IsPlainFloat(logits) && logits.dim() == 2 && HasPlainLabels(logits, labels))
    return FusedCrossEntropy(logits.contiguous(), labels);
  return at::cross_entropy_loss(logits, labels);
}

}  // namespace lockstep::models
