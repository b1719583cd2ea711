#include "trainers/tasks/classification.h"

#include <ATen/ops/full.h>
#include <ATen/ops/stack.h>

#include "base/status.h"
#include "data/sampler.h"
#include "lockstep/kernels.h"
#include "models/kernels/batch_counts.h"
#include "models/make_model.h"
#include "models/torch_errors.h"
#include "trainers/checkpoint/state.h"

namespace lockstep::trainers {
namespace {

// Libraries choose kernels and make workspaces on first use, which a graph can't record.
constexpr int kStepsBeforeRecording = 3;

// Built-in models use all their parameters.
bool MaySkip(const Config& config) { return !models::IsBuiltInModel(config.model); }

}  // namespace

Classification::Classification(const Config& config, const models::Model& model, const data::Dataset& dataset,
                               Collectives& collectives, Timeline* timeline, GraphMaker new_graph)
    : config_(config),
      dataset_(dataset),
      collectives_(collectives),
      timeline_(timeline),
      precision_(PrecisionOf(config)),
      plan_(PlanOf(config, dataset.train.count)),
      batches_(dataset,
               {.normalize = config.normalize,
                .crop_padding = static_cast<int>(config.crop_padding),
                .flip = config.flip,
                .least_area = config.resized_crop},
               collectives.device()),
      engine_(model, config, collectives,
              {.finds_unused = MaySkip(config) && HasInertia(config),
               .timeline = timeline,
               .sharding = config.shard_optimizer ? Sharding::kOptimizer : Sharding::kNone}),
      optimizer_(engine_.layout(), engine_.gradients(), config, MaySkip(config),
                 std::bind_front(&Engine::Owns, &engine_)),
      new_graph_(std::move(new_graph)) {
  model.set_training(true);
}

absl::StatusOr<StepLog> Classification::RunStep(Position position, int batches, Feed feed, Safeguards safeguards,
                                                StepGraph* recording) {
  StepLog log;
  const at::Tensor weight = GradientWeight(batches);
  for (Pass pass(engine_, position, log, safeguards, recording);;) {
    ASSIGN_OR_RETURN(const bool more, pass.Next());
    if (!more) break;
    for (int index = 0; index < batches; ++index) {
      const data::Batch batch = feed(pass.replica(), index);
      const at::Tensor loss = Loss(batch);
      engine_.Backward(loss, weight, /*last_batch=*/index + 1 == batches);
      log.losses.push_back({{.unread = loss.detach()}, {static_cast<double>(batch.labels.size(0))}});
    }
  }
  const Timeline::Span span(timeline_, "optimizer");
  optimizer_.Step(engine_.unused());
  if (config_.shard_optimizer) RETURN_IF_ERROR(engine_.Spread(engine_.layout().parameters()));
  return log;
}

absl::StatusOr<StepLog> Classification::Step(Position position, Safeguards safeguards) {
  if (position.epoch != epoch_) BeginEpoch(position.epoch);
  optimizer_.SetLearningRate(LearningRateAt(position));
  const std::vector<BatchRange> ranges = plan_.BatchesOf(position.step);
  const auto feed = [&](int replica, int index) {
    const Timeline::Span span(timeline_, "data");
    return batches_.Train(replica, ranges[index].first, ranges[index].count);
  };
  const bool whole = std::ssize(ranges) == plan_.accumulate && ranges.back().count == plan_.batch_size;
  const bool replays = config_.cuda_graph && whole && (graph_ != nullptr || steps_run_++ == kStepsBeforeRecording);
  return replays ? ReplayStep(position, feed) : RunStep(position, ranges.size(), feed, safeguards, nullptr);
}

// What differs from step to step is set outside the graph: the batches, the seeds and the learning rate.
absl::StatusOr<StepLog> Classification::ReplayStep(Position position, Feed feed) {
  const Timeline::Span span(timeline_, "graph");
  const Replicas replicas = engine_.replicas();
  for (int slot = 0; slot < replicas.size() * plan_.accumulate; ++slot) {
    const data::Batch batch = feed(replicas[slot / plan_.accumulate], slot % plan_.accumulate);
    if (graph_ == nullptr) graph_inputs_.push_back({batch.images.clone(), batch.labels.clone()});
    graph_inputs_[slot].images.copy_(batch.images);
    graph_inputs_[slot].labels.copy_(batch.labels);
  }
  if (graph_ == nullptr) RETURN_IF_ERROR(RecordGraph());
  for (int replica = 0; replica < replicas.size(); ++replica)
    graph_->Seed(replica, engine_.SeedOf(position, replicas[replica]));
  RETURN_IF_ERROR(graph_->Replay());
  // The graph's own collectives run out of the watchdog's sight.
  RETURN_IF_ERROR(collectives_.Watch("the end of a step in the CUDA graph"));
  std::vector<at::Tensor> losses;
  for (const StepLog::Loss& loss : graph_log_.losses) losses.push_back(loss.value.unread);
  const at::Tensor copies = at::stack(losses);  // The next replay overwrites the graph's own.
  StepLog log = graph_log_;
  for (int64_t next = 0; StepLog::Loss& loss : log.losses) loss.value.unread = copies[next++];
  return log;
}

absl::Status Classification::RecordGraph() {
  graph_ = new_graph_(collectives_.device(), engine_.replicas().size());
  const auto enqueue = [this] {
    const auto feed = [this](int replica, int index) {
      return graph_inputs_[(replica - engine_.replicas().first) * plan_.accumulate + index];
    };
    ASSIGN_OR_RETURN(graph_log_, RunStep({}, plan_.accumulate, feed, {}, graph_.get()));
    return absl::OkStatus();
  };
  absl::Status status = models::CatchTorchErrors([&] { return graph_->Record(enqueue); });
  if (!absl::IsInternal(status)) return status;
  return Invalid(
      "--cuda-graph can't record this model's step: ", status.message().substr(0, status.message().find('\n')),
      "\nA graph can't read values from the GPU or wait for it. Use --no-cuda-graph.");
}

at::Tensor Classification::Loss(const data::Batch& batch) {
  const Timeline::Span span(timeline_, "forward");
  const Autocast autocast(collectives_.device(), precision_);
  models::BatchCounts counts;
  const at::Tensor logits = Forward(engine_.model(), batch.images);
  counts.Apply();
  return models::CrossEntropy(logits.scalar_type() == at::kFloat ? logits : logits.to(at::kFloat), batch.labels);
}

at::Tensor Classification::GradientWeight(int batches) const {
  const at::Tensor& scale = optimizer_.loss_scale();
  if (batches == 1) return scale;
  return scale.defined() ? scale.div(batches) : at::full({}, 1.0 / batches, at::TensorOptions(collectives_.device()));
}

absl::Status Classification::BroadcastState() {
  if (StrategyOf(config_).broadcasts_optimizer && !config_.shard_optimizer) {
    for (const at::Tensor& flat : optimizer_.FlatState())
      RETURN_IF_ERROR(collectives_.Broadcast(flat, "the broadcast of the optimizer's state"));
  }
  return engine_.BroadcastModel(optimizer_.weights());
}

void Classification::BeginEpoch(int64_t epoch) {
  epoch_ = epoch;
  batches_.BeginEpoch(data::EpochOrder(dataset_.train.count, config_.replicas, OrderSeed(config_, epoch)),
                      config_.replicas, config_.seed, epoch);
}

absl::StatusOr<Score> Classification::Evaluate(comm::Job& job) {
  const Timeline::Span span(timeline_, "evaluation");
  const Autocast autocast(collectives_.device(), precision_);
  Score score;
  RETURN_IF_ERROR(engine_.WithFirstBuffers([&] {
    ASSIGN_OR_RETURN(score, trainers::Evaluate(engine_.model(), dataset_, batches_, job));
    return absl::OkStatus();
  }));
  return score;
}

double Classification::LearningRateAt(Position position) const {
  return trainers::LearningRateAt(config_, position.epoch * plan_.steps() + position.step, plan_.steps());
}

std::vector<models::NamedTensor> Classification::OptimizerState() const {
  std::vector<models::NamedTensor> state = optimizer_.NamedState();
  const size_t rank_0s = config_.shard_optimizer ? optimizer_.Counters().size() : state.size();
  if (collectives_.rank() != 0) state.erase(state.begin(), state.begin() + rank_0s);
  return WithPrefix("optimizer/", std::move(state));
}

absl::Status Classification::RestoreOptimizer(const CheckpointReader& checkpoint) {
  return checkpoint.Fill("optimizer/", WithPrefix("optimizer/", optimizer_.NamedState()));
}

}  // namespace lockstep::trainers
