#include "trainers/sync/arithmetic.h"

#include <ATen/ops/_foreach_add.h>
#include <ATen/ops/add.h>

#include "base/vectorized.h"

namespace lockstep::trainers {
namespace {

bool IsCpuFloat(const at::Tensor& tensor) { return tensor.is_cpu() && tensor.scalar_type() == at::kFloat; }

LOCKSTEP_VECTORIZED void AddAndDivideFloats(const float* a, const float* b, float divisor, float* result,
                                            int64_t count) {
  if (divisor == 1) {
#pragma omp simd
    for (int64_t i = 0; i < count; ++i) result[i] = a[i] + b[i];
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

void AddAndDivide(const at::Tensor& a, const at::Tensor& b, int divisor, const at::Tensor& result) {
  if (IsCpuFloat(result)) {
    AddAndDivideFloats(a.const_data_ptr<float>(), b.const_data_ptr<float>(), divisor, result.data_ptr<float>(),
                       result.numel());
    return;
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
  if (IsCpuFloat(values)) return DivideFloats(values.data_ptr<float>(), divisor, values.numel());
  values.div_(divisor);
}

}  // namespace lockstep::trainers
