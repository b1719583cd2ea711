#include "trainers/sync/arithmetic.h"

#include <ATen/Parallel.h>
#include <ATen/ops/_foreach_add.h>
#include <ATen/ops/add.h>

#include <bit>
#include <utility>

#include "base/vectorized.h"

namespace lockstep::trainers {
namespace {

thread_local bool on_training_thread = false;

// Calls visit(begin, end) for parts of a tensor.
void ForEachPart(const at::Tensor& values, const auto& visit) {
  constexpr int64_t kLeastValuesAThread = 1 << 14;
  on_training_thread ? at::parallel_for(0, values.numel(), kLeastValuesAThread, visit) : visit(0, values.numel());
}

LOCKSTEP_VECTORIZED void AddAndDivideFloats(const float* a, const float* b, float divisor, float* result,
                                            int64_t count) {
  if (const float inverse = 1 / divisor; std::has_single_bit<unsigned>(divisor)) {  // Then it is exact.
#pragma omp simd
    for (int64_t i = 0; i < count; ++i) result[i] = (a[i] + b[i]) * inverse;
  } else {
#pragma omp simd
    for (int64_t i = 0; i < count; ++i) result[i] = (a[i] + b[i]) / divisor;
  }
}

LOCKSTEP_VECTORIZED void DivideFloats(float* values, float divisor, int64_t count) {
#pragma omp simd
  for (int64_t i = 0; i < count; ++i) values[i] /= divisor;
}

}  // namespace

OnTrainingThread::OnTrainingThread() : outer_(std::exchange(on_training_thread, true)) {}

OnTrainingThread::~OnTrainingThread() { on_training_thread = outer_; }

void AddAndDivide(const at::Tensor& a, const at::Tensor& b, int divisor, const at::Tensor& result) {
  if (IsCpuFloat(result)) {
    return ForEachPart(result, [&](int64_t begin, int64_t end) {
      AddAndDivideFloats(a.const_data_ptr<float>() + begin, b.const_data_ptr<float>() + begin, divisor,
                         result.data_ptr<float>() + begin, end - begin);
    });
  }
  at::Tensor sum = result;
  Divide(at::add_out(sum, a, b), divisor);
}

void AddEach(at::TensorList sums, at::TensorList terms) {
  if (!sums[0].is_cpu()) return at::_foreach_add_(sums, terms);
  for (size_t i = 0; i < sums.size(); ++i) Add(sums[i], terms[i]);
}

void Divide(const at::Tensor& values, int divisor) {
  if (divisor == 1) return;
  if (IsCpuFloat(values)) {
    return ForEachPart(values, [&](int64_t begin, int64_t end) {
      DivideFloats(values.data_ptr<float>() + begin, divisor, end - begin);
    });
  }
  values.div_(divisor);
}

}  // namespace lockstep::trainers
