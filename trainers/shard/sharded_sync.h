#ifndef TRAINERS_SHARD_SHARDED_SYNC_H_
#define TRAINERS_SHARD_SHARDED_SYNC_H_

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <vector>

#include "absl/status/status.h"
#include "trainers/settings/config.h"
#include "trainers/shard/sharded_tensors.h"
#include "trainers/sync/gradient_intake.h"
#include "trainers/sync/tree.h"

namespace lockstep::trainers {

// Averages gradients in the order of tree.h, while no rank holds them all. The replicas are dealt out in turn, so in
// turn t the P ranks compute the leaves tP to tP + P - 1. A gradient is cut into P slices as soon as it is finished.
// Each rank walks the tree for its slice, and after the last turn hands the mean to the parameter's owner.
class ShardedSync final : public GradientIntake {
 public:
  // The references outlive it.
  ShardedSync(const FlatLayout& layout, ShardedTensors& tensors, const Config& config);
  ~ShardedSync() override { tensors_.send = nullptr; }

  // As in GradientSync. It throws if the job has failed.
  void Backward(const at::Tensor& loss, const at::Tensor& weight, bool last_batch);
  absl::Status Finish();

  // Those of this rank's own parameters, after Finish.
  Flat OwnMeans() const;

 private:
  struct Parameter {
    ShardedTensors::Entry* gradient;
    at::Tensor leaf;               // The current replica's gradient, until it is sent.
    std::vector<at::Tensor> sums;  // The stack of the walk, for this rank's slice.
    bool is_complete = false;
  };

  bool IsSent(int i) const override { return parameters_[i].is_complete; }
  void Take(int i, at::Tensor gradient) override;
  void Complete(int i);
  absl::Status EndTurn();
  absl::Status AddTurn(Parameter& parameter);
  absl::Status HandToOwner(Parameter& parameter);

  ShardedTensors& tensors_;
  Collectives& collectives_ = tensors_.collectives();
  const int replicas_;
  const bool compress_;
  const int turns_ = (replicas_ - 1) / collectives_.size() + 1;
  const TreeWalk walk_ = WalkLeaves({0, replicas_}, replicas_);
  std::vector<Parameter> parameters_;
  int turn_ = 0;
  int64_t waiting_bytes_ = 0;
  bool last_batch_ = false;
};

}  // namespace lockstep::trainers

#endif  // TRAINERS_SHARD_SHARDED_SYNC_H_
