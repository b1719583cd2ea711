#ifndef TRAINERS_ENGINE_ENGINE_H_
#define TRAINERS_ENGINE_ENGINE_H_

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "lockstep/model.h"
#include "trainers/device/cuda_calls.h"
#include "trainers/device/side_stream.h"
#include "trainers/engine/replica_buffers.h"
#include "trainers/settings/config.h"
#include "trainers/shard/sharded_operators.h"
#include "trainers/shard/sharded_sync.h"
#include "trainers/sync/gradient_sync.h"

namespace lockstep::trainers {

// Where in a run a step lies. All count from 0.
struct Position {
  int64_t epoch = 0;
  int64_t step = 0;   // Within the epoch.
  int pass = 0;       // A program may loop over a step's replicas several times.
  int draw = 0;       // Which of the step's sets of random numbers the pass has. A line search repeats one.
  int64_t index = 0;  // Of the step, through all epochs.
};

struct EngineOptions {
  // Whether the model is a user's module, who may read, write, save or load its buffers between steps.
  bool users_module = false;
  // Whether the generators are seeded for each replica, and waits are timed. Without this they are left alone.
  bool in_run = true;
  // Whether to look for parameters that no replica used, which takes a message in each step.
  bool finds_unused = true;
  Timeline* timeline = nullptr;
  Sharding sharding = Sharding::kNone;
};

// Runs this process's replicas in turn over one copy of the weights, and averages the gradients of all replicas. It
// knows parameters and buffers, and nothing of data, losses or optimizers. A step is:
//
//   engine.BeginStep(position);
//   for (int replica = 0; replica < engine.replicas().size(); ++replica) {
//     engine.BeginReplica(replica);
//     engine.Backward(LossOfABatch(), {}, /*last_batch=*/true);
//   }
//   RETURN_IF_ERROR(engine.FinishStep());
//
// All ranks make the same calls. A call may throw what LibTorch throws; after that or an error, fail the job before
// destroying the engine. Pass makes these calls for a run, and adds what recovery and audits take.
class Engine {
 public:
  // `model` and `collectives` outlive it.
  Engine(const models::Model& model, const Config& config, Collectives& collectives, const EngineOptions& options);

  // With `recording`, the step goes into that graph, whose owner seeds each replay with SeedOf.
  void BeginStep(Position position, StepGraph* recording = nullptr);
  // Gives the model the buffers and the random state of one of this process's replicas, which count from 0.
  void BeginReplica(int replica);
  // Adds the gradient of `loss` times `weight`, which may be undefined, to the current replica's.
  void Backward(const at::Tensor& loss, const at::Tensor& weight, bool last_batch);
  // Has the next Backward add zeros if the scalar `condition` is true, which only the device needs to know.
  void DiscardIf(at::Tensor condition) { intake().DiscardIf(std::move(condition)); }
  // Afterwards the current stream may use gradients(), and the model has its first replica's buffers. `votes` travel
  // with the search for unused parameters: each stays set only if all ranks have set it.
  absl::Status FinishStep(std::span<uint8_t> votes = {});

  // In place of BeginReplica, before or after this process's own: computes any of all replicas for its checksum alone.
  // `buffers` are GatherBuffers' from the start of the step.
  void BeginTrial(int replica, const at::Tensor& buffers);
  void set_checksummed(bool checksummed);
  // Of the losses and the gradient of the replica or trial that has just had its last batch.
  uint32_t ReplicaChecksum();
  // That replica's or trial's buffers, as a row.
  const at::Tensor& CurrentBuffers();

  // Detach once the communicator is closed, and Attach when `collectives` stands for the next. In between there is no
  // step. Only the first replica keeps its buffers.
  void Detach();
  void Attach();

  // Between steps: follows the parameters that are trainable now. All ranks have the same ones.
  void LayOutAnew();

  // Under Sharding::kParameters, this comes once, after the first BroadcastModel and before any step.
  void ShardParameters();
  // Other ranks may still be reading this one's sharded weights. So all ranks call this before they wait for each other
  // in any way but through the engine.
  absl::Status Settle() { return shards_ ? shards_->tensors.Settle() : absl::OkStatus(); }
  // These two go around the step of an optimizer that updates each of `parameters` by itself. In between, only the
  // owner has a gradient, so the other ranks keep no state. Without sharding they do nothing.
  absl::Status BeginUpdate(std::vector<at::Tensor> parameters);
  absl::Status EndUpdate();
  // What EndUpdate does under Sharding::kOptimizer, for an optimizer that itself leaves out what this rank does not
  // own.
  absl::Status Spread(at::TensorList parameters) const { return ownership_->Spread(parameters); }
  // The last call. It gives all ranks all weights again, as ShardedTensors::GatherAll does.
  absl::Status Unshard();
  Sharding sharding() const { return options_.sharding; }
  // Whether this rank updates the parameter. Without sharding all do.
  bool Owns(const at::Tensor& parameter) const { return !ownership_ || ownership_->Owns(parameter); }
  // After a Settle: the parameters that this rank has the values of, as ordinary tensors. Their owners may write them.
  std::vector<models::NamedTensor> HeldParameters(bool only_own = false);

  // The mean over all replicas. If the parameters are sharded, that of each one that this rank owns.
  const Flat& gradients() const { return mean_; }
  // By the layout's parameters, whether no replica used it. Empty if the engine does not look for those.
  std::span<const uint8_t> unused() const { return unused_; }
  // Makes the means the parameters' gradients, for LibTorch's optimizers. An unused parameter gets none.
  void PublishGradients();

  // Gives all ranks rank 0's parameters and buffers. `flat`, if not empty, holds all the trainable parameters.
  absl::Status BroadcastModel(const Flat& flat = {});
  // Gives all replicas replica 0's buffers.
  absl::Status ShareBuffers();
  // Runs `body` while the model has a copy of replica 0's buffers on all ranks.
  absl::Status WithFirstBuffers(absl::FunctionRef<absl::Status()> body);
  // Between steps: a copy of the bytes of each replica's buffers, as a row. Where all share theirs, there is one row.
  absl::StatusOr<at::Tensor> GatherBuffers();
  // Gives this process's replicas their rows.
  void SetBuffers(const at::Tensor& rows);
  // Between steps: the row of this process's first replica, until the next call.
  const at::Tensor& FirstBuffers();
  // The buffers of this process's replicas, under their names in a checkpoint. After writing them, call LoadBuffers.
  std::vector<models::NamedTensor> ReplicaState() const;
  absl::Status LoadBuffers();

  // The seed of a replica among all, in a step. Negative numbers give seeds for what happens outside any replica.
  uint64_t SeedOf(Position position, int64_t replica) const;
  // How long steps have waited for communication since the last call.
  double TakeWaitSeconds() { return waiting_.TakeSeconds(); }
  const models::Model& model() const { return model_; }
  const FlatLayout& layout() const { return layout_; }
  Replicas ReplicasOf(int rank) const;
  bool shares_buffers() const { return shares_buffers_; }
  Replicas replicas() const { return replicas_; }
  Collectives& collectives() { return collectives_; }
  at::Device device() const { return collectives_.device(); }

 private:
  struct Shards {
    ShardedTensors tensors;
    ShardedOperators operators{tensors};
    std::optional<ShardedSync> sync;
  };

  GradientIntake& intake();
  void LayOutGradients();
  absl::Status FindUnused(std::span<uint8_t> votes);
  void CopyFirstBuffers();

  const models::Model& model_;
  const Config config_;
  Collectives& collectives_;
  const EngineOptions options_;
  const bool shares_buffers_;
  Replicas replicas_;
  ReplicaBuffers buffers_;  // A set for each replica, and one more for evaluation and trials.
  FlatLayout layout_;
  Flat mean_;
  std::optional<Ownership> ownership_;
  std::optional<GradientSync> sync_;  // Only one of these two exists.
  std::unique_ptr<Shards> shards_;
  std::vector<at::Tensor> updated_, hidden_gradients_;  // Between BeginUpdate and EndUpdate.
  DeviceStopwatch waiting_;
  std::vector<at::Tensor> gradient_views_;
  std::vector<uint8_t> unused_;
  Position position_;
  StepGraph* recording_ = nullptr;
  bool checksummed_ = false;
  uint32_t loss_checksum_ = 0;
};

}  // namespace lockstep::trainers

#endif  // TRAINERS_ENGINE_ENGINE_H_
