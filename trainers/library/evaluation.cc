#include "trainers/library/evaluation.h"

#include <ATen/core/grad_mode.h>
#include <ATen/ops/arange.h>

#include <cmath>

#include "base/status.h"
#include "trainers/evaluation_batches.h"
#include "trainers/packing.h"

namespace lockstep::trainers {
namespace {

std::string PackBatch(Figures figures, int64_t rows) {
  const auto given = figures.extract("weight");
  const double weight = given ? given.mapped() : rows;
  TORCH_CHECK(std::isfinite(weight) && weight >= 0, "a batch's weight must be finite and at least 0, not ", weight,
              ".");
  Packer packer;
  for (const auto& [name, value] : figures) {
    if (weight > 0) packer.AddText(name).Add(value).Add(weight);
  }
  return packer.bytes();
}

}  // namespace

absl::StatusOr<Figures> EvaluateBatches(int64_t count, int64_t batch_size, comm::Job& job,
                                        absl::FunctionRef<Figures(const at::Tensor& rows)> test) {
  if (count < 1 || batch_size < 1)
    return Invalid("an evaluation needs a count and a batch size of at least 1, not ", count, " and ", batch_size, ".");
  const at::NoGradGuard no_gradients;
  ASSIGN_OR_RETURN(const std::vector<std::string> results, TestEachBatch(count, batch_size, job, [&](BatchRange batch) {
                     return PackBatch(test(at::arange(batch.first, batch.first + batch.count, at::kLong)), batch.count);
                   }));
  Figures sums, weights;
  for (const std::string& result : results) {
    for (Unpacker figures(result); !figures.empty();) {
      const std::string name(figures.TakeText());
      const double value = figures.Take(), weight = figures.Take();
      sums[name] += value * weight;
      weights[name] += weight;
    }
  }
  for (auto& [name, sum] : sums) sum /= weights[name];
  return sums;
}

}  // namespace lockstep::trainers
