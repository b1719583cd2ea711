#ifndef TRAINERS_SYNC_REDUCTION_H_
#define TRAINERS_SYNC_REDUCTION_H_

#include <ATen/core/Tensor.h>

#include <memory>
#include <span>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "trainers/sync/collectives.h"
#include "trainers/sync/tree.h"

namespace lockstep::trainers {

// Decides how the replicas' gradients are added.
class Reduction {
 public:
  virtual ~Reduction() = default;

  // How this process is to add its own replicas. What the walk leaves are its partial sums.
  virtual const TreeWalk& local_walk() const = 0;

  // Writes the mean over all replicas to `mean`, on every rank. The tensors are one-dimensional and of one length, and
  // `partials` is overwritten. `mean` is partials[0] itself, unless the partials are compressed.
  virtual absl::Status Average(std::span<const at::Tensor> partials, const at::Tensor& mean,
                               std::string_view label) = 0;
};

// Adds in the order of tree.h. The plugin only moves bytes.
std::unique_ptr<Reduction> NewOrderedReduction(Collectives& collectives, int replicas);

// The same over one replica a rank, whose Average leaves the sum undivided.
std::unique_ptr<Reduction> NewOrderedSum(Collectives& collectives);

// Leaves the order to the plugin's all-reduce.
std::unique_ptr<Reduction> NewNativeReduction(Collectives& collectives, int replicas, bool divide_first);

}  // namespace lockstep::trainers

#endif  // TRAINERS_SYNC_REDUCTION_H_
