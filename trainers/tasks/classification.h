#ifndef TRAINERS_TASKS_CLASSIFICATION_H_
#define TRAINERS_TASKS_CLASSIFICATION_H_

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
#include "trainers/checkpoint/reader.h"
#include "trainers/device/setup.h"
#include "trainers/engine/engine.h"
#include "trainers/engine/pass.h"
#include "trainers/engine/step_log.h"
#include "trainers/optim/optimizer.h"
#include "trainers/optim/schedule.h"
#include "trainers/tasks/evaluation.h"

namespace lockstep::trainers {

// What `lockstep train` adds to the engine: batches of images, cross-entropy, the fused optimizer and the CUDA graph.
// The engine's rules for calls and errors hold here too.
class Classification {
 public:
  using GraphMaker = std::function<std::unique_ptr<StepGraph>(c10::Device, int sources)>;

  // The references outlive it. `timeline` may be null. With cuda_graph, steps are recorded into what `new_graph` makes.
  Classification(const Config& config, const models::Model& model, const data::Dataset& dataset,
                 Collectives& collectives, Timeline* timeline, GraphMaker new_graph = NewCudaGraph);

  // Gives all ranks the weights and buffers of rank 0, and under horovod its optimizer state.
  absl::Status BroadcastState();
  absl::StatusOr<StepLog> Step(Position position, Safeguards safeguards = {});
  // With replica 0's buffers.
  absl::StatusOr<Score> Evaluate(comm::Job& job);

  Engine& engine() { return engine_; }
  const EpochPlan& plan() const { return plan_; }
  double LearningRateAt(Position position) const;
  // What this rank stores of the optimizer, under the names in a checkpoint.
  std::vector<models::NamedTensor> OptimizerState() const;
  absl::Status RestoreOptimizer(const CheckpointReader& checkpoint);

 private:
  // Gives batch `index` of one of all replicas.
  using Feed = absl::FunctionRef<data::Batch(int replica, int index)>;
  absl::StatusOr<StepLog> RunStep(Position position, int batches, Feed feed, Safeguards safeguards,
                                  StepGraph* recording);
  absl::StatusOr<StepLog> ReplayStep(Position position, Feed feed);

  absl::Status RecordGraph();
  void BeginEpoch(int64_t epoch);
  at::Tensor Loss(const data::Batch& batch);
  at::Tensor GradientWeight(int batches) const;

  const Config& config_;
  const data::Dataset& dataset_;
  Collectives& collectives_;
  Timeline* timeline_;
  const Precision precision_;
  const EpochPlan plan_;
  data::Batches batches_;
  Engine engine_;
  Optimizer optimizer_;
  int64_t epoch_ = -1;  // That `batches_` is ordered for.

  GraphMaker new_graph_;
  int steps_run_ = 0;
  std::vector<data::Batch> graph_inputs_;
  StepLog graph_log_;
  std::unique_ptr<StepGraph> graph_;
};

}  // namespace lockstep::trainers

#endif  // TRAINERS_TASKS_CLASSIFICATION_H_
