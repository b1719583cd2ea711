#ifndef TRAINERS_SHARD_OWNERSHIP_H_
#define TRAINERS_SHARD_OWNERSHIP_H_

#include <ATen/core/Tensor.h>

#include <map>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "lockstep/model.h"
#include "trainers/sync/collectives.h"

namespace lockstep::trainers {

// What only a parameter's owner keeps: nothing, the optimizer's state, or also the weights and the gradient.
enum class Sharding { kNone, kOptimizer, kParameters };

// From the option `shard`.
absl::StatusOr<Sharding> ParseSharding(std::string_view option);

// Two parameters in one memory could get different owners, and the update of one would then not reach the other.
absl::Status CheckShareNoMemory(std::vector<models::NamedTensor> parameters);

// Gives each parameter to one rank, whole. An operation on it then rounds as it does in an unsharded run.
class Ownership {
 public:
  // All ranks have the same parameters. `collectives` outlives it.
  Ownership(const std::vector<models::NamedTensor>& parameters, Collectives& collectives);

  // Rank 0 has any other tensor.
  int OwnerOf(const at::Tensor& parameter) const;
  bool Owns(const at::Tensor& parameter) const { return OwnerOf(parameter) == collectives_.rank(); }
  // Gives all ranks the owners' values. All ranks call it.
  absl::Status Spread(at::TensorList parameters) const;

 private:
  Collectives& collectives_;
  std::map<const c10::TensorImpl*, int> owners_;
};

}  // namespace lockstep::trainers

#endif  // TRAINERS_SHARD_OWNERSHIP_H_
