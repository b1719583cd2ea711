#ifndef TRAINERS_SYNC_GRADIENT_SYNC_H_
#define TRAINERS_SYNC_GRADIENT_SYNC_H_

#include <ATen/core/Tensor.h>

#include <memory>
#include <vector>

#include "absl/status/status.h"
#include "trainers/sync/accumulator.h"
#include "trainers/sync/strategy.h"

namespace lockstep::trainers {

// Averages gradients over all replicas of all processes. A step is Backward for each batch of each of this process's
// replicas in turn, then Finish.
class GradientSync {
 public:
  // `layout` and `collectives` outlive it. `timeline` may be null. `mean` is as for Accumulator.
  GradientSync(const FlatLayout& layout, Collectives& collectives, const Config& config, Timeline* timeline,
               Flat mean = {});

  // `weight` scales the gradient, and may be undefined. The last replica's gradients leave as they become ready.
  void Backward(const at::Tensor& loss, const at::Tensor& weight, bool last_batch);
  // Afterwards the current stream may use mean().
  absl::Status Finish();
  // The last call, once the communicator is closed. Afterwards the current stream may reuse all memory.
  void Abandon();

  Accumulator& accumulator() { return accumulator_; }
  const Flat& mean() const { return accumulator_.mean(); }

 private:
  bool overlap_;  // Off where backward makes collectives of its own, which gradients must not get in between.
  bool in_step_ = false;
  std::vector<int> held_;
  SideStream stream_;
  std::unique_ptr<Reduction> reduction_;
  Accumulator accumulator_;
  std::unique_ptr<Strategy> strategy_;
};

}  // namespace lockstep::trainers

#endif  // TRAINERS_SYNC_GRADIENT_SYNC_H_
