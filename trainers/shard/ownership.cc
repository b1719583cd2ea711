#include "trainers/shard/ownership.h"

#include <algorithm>

#include "base/status.h"

namespace lockstep::trainers {

absl::StatusOr<Sharding> ParseSharding(std::string_view option) {
  if (option == "none") return Sharding::kNone;
  if (option == "optimizer") return Sharding::kOptimizer;
  if (option == "parameters") return Sharding::kParameters;
  return Invalid("the option shard must be none, optimizer or parameters, not '", option, "'.");
}

absl::Status CheckShareNoMemory(std::vector<models::NamedTensor> parameters) {
  const auto start_of = [](const models::NamedTensor& one) {
    return static_cast<const char*>(one.tensor.const_data_ptr());
  };
  std::erase_if(parameters,
                [](const auto& one) { return one.tensor.numel() == 0 || one.tensor.storage().nbytes() == 0; });
  std::ranges::stable_sort(parameters, {}, start_of);
  const auto first = std::ranges::adjacent_find(parameters, [&](const auto& one, const auto& next) {
    return !one.tensor.is_same(next.tensor) && start_of(next) < start_of(one) + one.tensor.nbytes();
  });
  if (first == parameters.end()) return absl::OkStatus();
  return Invalid(first[0].name, " and ", first[1].name,
                 " share memory, so they can't be sharded.\nTie them as one parameter.");
}

// The largest goes first, to the rank that has least. Frozen ones are balanced apart, as they have no state.
Ownership::Ownership(const std::vector<models::NamedTensor>& parameters, Collectives& collectives)
    : collectives_(collectives) {
  std::vector<at::Tensor> by_size;
  for (const auto& [name, parameter] : parameters) by_size.push_back(parameter);
  std::ranges::stable_sort(by_size, std::greater(), [](const at::Tensor& one) { return one.nbytes(); });
  std::vector<size_t> trained(collectives.size()), frozen(collectives.size());
  for (const at::Tensor& parameter : by_size) {
    std::vector<size_t>& bytes = parameter.requires_grad() ? trained : frozen;
    const auto least = std::ranges::min_element(bytes);
    if (owners_.emplace(parameter.unsafeGetTensorImpl(), least - bytes.begin()).second) *least += parameter.nbytes();
  }
}

int Ownership::OwnerOf(const at::Tensor& parameter) const {
  const auto found = owners_.find(parameter.unsafeGetTensorImpl());
  return found == owners_.end() ? 0 : found->second;
}

absl::Status Ownership::Spread(at::TensorList parameters) const {
  for (const at::Tensor& parameter : parameters) {
    const at::Tensor values = parameter.detach();
    RETURN_IF_ERROR(collectives_.Broadcast(values.is_non_overlapping_and_dense() ? InMemoryOrder(values) : values,
                                           "the new weights", OwnerOf(parameter)));
  }
  return absl::OkStatus();
}

}  // namespace lockstep::trainers
