#include "trainers/optim/update_rule.h"

#include <ATen/Parallel.h>
#include <ATen/ops/_foreach_norm.h>
#include <ATen/ops/full.h>
#include <ATen/ops/stack.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/vectorized.h"
#include "trainers/sync/arithmetic.h"

namespace lockstep::trainers {
namespace {

float ValueOf(const std::optional<at::Tensor>& scalar, float otherwise) {
  return scalar && scalar->defined() ? *scalar->const_data_ptr<float>() : otherwise;
}

// In as many sums as the widest vector has floats.
LOCKSTEP_VECTORIZED double SumOfSquares(const float* values, int64_t count) {
  constexpr int kLanes = 16;
  double sums[kLanes] = {};
  for (; count >= kLanes; count -= kLanes, values += kLanes) {
    for (int i = 0; i < kLanes; ++i) sums[i] += double{values[i]} * values[i];
  }
  for (int i = 0; i < count; ++i) sums[i] += double{values[i]} * values[i];
  return std::accumulate(sums, sums + kLanes, 0.0);
}

}  // namespace

void UpdateRule::Apply(const Update& update, const Config& config) const {
  constexpr int64_t kLeastValuesAThread = 1 << 15;
  if (!IsCpuFloat(update.weights[0])) return apply_elsewhere(update, config);
  if (ValueOf(update.overflowed, 0) != 0) return;
  for (size_t i = 0; i < update.weights.size(); ++i) {
    at::parallel_for(0, update.weights[i].numel(), kLeastValuesAThread, [&](int64_t begin, int64_t end) {
      const auto part = [&](const std::vector<at::Tensor>& tensors) {
        return tensors.empty() ? nullptr : tensors[i].data_ptr<float>() + begin;
      };
      apply_on_cpu(
          {part(update.weights), part(update.gradients), part(update.first_moments), part(update.second_moments),
           end - begin, ValueOf(update.learning_rate, 0), 1 / ValueOf(update.divisor, 1), ValueOf(update.steps[i], 0)},
          config);
    });
  }
}

at::Tensor NormOfAll(at::TensorList tensors) {
  if (!std::ranges::all_of(tensors, IsCpuFloat)) return at::stack(at::_foreach_norm(tensors, 2)).norm().to(at::kFloat);
  std::vector<double> sums(tensors.size());
  at::parallel_for(0, std::ssize(tensors), 1, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i)
      sums[i] = SumOfSquares(tensors[i].const_data_ptr<float>(), tensors[i].numel());
  });
  return at::full({}, std::sqrt(std::accumulate(sums.begin(), sums.end(), 0.0)), at::kFloat);
}

}  // namespace lockstep::trainers
