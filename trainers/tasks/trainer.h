#ifndef TRAINERS_TASKS_TRAINER_H_
#define TRAINERS_TASKS_TRAINER_H_

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "comm/job.h"
#include "data/batches.h"
#include "data/dataset.h"
#include "lockstep/model.h"
#include "trainers/device/cuda_calls.h"
#include "trainers/device/setup.h"
#include "trainers/device/side_stream.h"
#include "trainers/optim/optimizer.h"
#include "trainers/optim/schedule.h"
#include "trainers/replica_buffers.h"
#include "trainers/sync/gradient_sync.h"
#include "trainers/tasks/evaluation.h"

namespace lockstep::trainers {

struct TrainerOptions {
  uint64_t seed = 0;
  bool reshuffle = true;
  EpochPlan plan;
  Precision precision = Precision::kFp32;
  data::Transform transform;
  Schedule schedule;
  OptimizerOptions optimizer;
  SyncOptions sync;
  // If set, whole steps are recorded into what it makes, and replayed.
  std::function<std::unique_ptr<StepGraph>(c10::Device, int sources)> new_graph;
};

// Trains this process's replicas in turn, over one copy of the weights. All ranks make the same calls. A call may throw
// what LibTorch throws; after that or an error, fail the job before destroying the trainer.
class Trainer {
 public:
  // The arguments outlive it. `timeline` may be null.
  Trainer(const models::Model& model, const data::Dataset& dataset, Collectives& collectives, TrainerOptions options,
          Timeline* timeline);

  // Gives all ranks the weights and buffers of rank 0, and under horovod its optimizer state.
  absl::Status BroadcastState();

  // Epochs and steps count from 0. Step returns the loss of each batch, replica after replica, still on the device.
  void BeginEpoch(int64_t epoch);
  absl::StatusOr<std::vector<at::Tensor>> Step(int64_t step);

  // With replica 0's buffers.
  absl::StatusOr<Score> Evaluate(comm::Job& job);

  const TrainerOptions& options() const { return options_; }
  double LearningRateAt(int64_t step) const;
  // How long steps have waited for communication since the last call.
  double TakeWaitSeconds() { return waiting_.TakeSeconds(); }
  const Flat& weights() const { return optimizer_.weights(); }
  // The trainer's own tensors: those that all ranks have alike, and the buffers of this process's replicas.
  std::vector<models::NamedTensor> SharedState() const;
  std::vector<models::NamedTensor> ReplicaState() const;
  // The parameters and the buffers of this process's first replica, by the model's names.
  std::vector<models::NamedTensor> ModelState() const;

 private:
  // Gives batch `index` of one of this process's replicas. A replica's first call also sets up its random numbers.
  using Feed = absl::FunctionRef<data::Batch(int replica, int index)>;

  absl::Status RunStep(int batches, Feed feed, std::vector<at::Tensor>& losses);
  absl::StatusOr<std::vector<at::Tensor>> ReplayStep(int64_t step, std::span<const BatchRange> ranges);
  absl::Status RecordGraph();
  absl::Status FindUnused();
  at::Tensor Loss(const data::Batch& batch);
  at::Tensor GradientWeight(int batches) const;
  absl::Status ShareBuffers();
  uint64_t SeedOf(int64_t step, int replica) const;

  const models::Model& model_;
  const data::Dataset& dataset_;
  Collectives& collectives_;
  TrainerOptions options_;
  Timeline* timeline_;
  ReplicaRange replicas_;
  data::Batches batches_;
  ReplicaBuffers buffers_;  // A set for each replica, and one more for evaluation.
  FlatLayout layout_;
  GradientSync sync_;
  Optimizer optimizer_;
  DeviceStopwatch waiting_;
  int64_t epoch_ = 0;
  std::vector<uint8_t> unused_;  // By parameter, in the last step. Empty if that is of no consequence.

  int steps_run_ = 0;
  bool recording_ = false;
  std::vector<data::Batch> graph_inputs_;
  std::vector<at::Tensor> graph_losses_;
  std::unique_ptr<StepGraph> graph_;
};

}  // namespace lockstep::trainers

#endif  // TRAINERS_TASKS_TRAINER_H_
