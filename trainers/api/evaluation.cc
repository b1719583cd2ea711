#include "trainers/api/evaluation.h"

#include <ATen/ops/arange.h>
#include <ATen/ops/cat.h>

#include <algorithm>
#include <cmath>

#include "base/packing.h"
#include "base/status.h"
#include "models/io/weights.h"
#include "trainers/session/evaluation_batches.h"

namespace lockstep::trainers {

const std::string& BatchResults::Of(int64_t first) {
  if (own_.contains(first)) return own_[first];
  return own_[first] = work_(first, at::arange(first, first + std::min(batch_size_, count_ - first), at::kLong));
}

absl::Status BatchResults::Share(comm::Job& job, const std::function<bool()>& needs_all) {
  for (int64_t first = 0; needs_all && first < count_; first += batch_size_) {
    Of(first);
    if (first == 0 && !needs_all()) break;
  }
  ASSIGN_OR_RETURN(all_, TestEachBatch(count_, batch_size_, job, [this](BatchRange batch) { return Of(batch.first); }));
  return absl::OkStatus();
}

std::string PackFigures(Figures figures, int64_t rows) {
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

Figures MeanFigures(const std::vector<std::string>& batches) {
  Figures sums, weights;
  for (const std::string& result : batches) {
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

std::string PackOutputs(const at::Tensor& outputs, int64_t rows) {
  TORCH_CHECK(outputs.defined() && outputs.dim() > 0 && outputs.size(0) == rows,
              "a prediction needs a row for each of its batch's ", rows, " samples.");
  return models::SerializeWeights(std::vector<models::NamedTensor>{{"outputs", outputs}});
}

at::Tensor JoinOutputs(const std::vector<std::string>& batches) {
  std::vector<at::Tensor> outputs;
  for (const std::string& batch : batches)
    outputs.push_back(models::ToTensor(models::ParseSafetensors(batch)->tensors[0]));
  return at::cat(outputs);
}

}  // namespace lockstep::trainers
