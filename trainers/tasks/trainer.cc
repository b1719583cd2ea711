#include "trainers/tasks/trainer.h"

#include <ATen/ops/full.h>
#include <ATen/ops/stack.h>

#include "base/status.h"
#include "data/sampler.h"
#include "lockstep/kernels.h"
#include "models/kernels/batch_counts.h"
#include "models/torch_errors.h"

namespace lockstep::trainers {
namespace {

// Libraries choose kernels and make workspaces on first use, which a graph can't record.
constexpr int kStepsBeforeRecording = 3;

// SplitMix64's output function.
uint64_t Scramble(uint64_t x) {
  x += 0x9e3779b97f4a7c15;
  x = (x ^ (x >> 30)) * 0xbf58476d1ce4e5b9;
  x = (x ^ (x >> 27)) * 0x94d049bb133111eb;
  return x ^ (x >> 31);
}

void AppendPrefixed(std::vector<models::NamedTensor>& to, std::string_view prefix,
                    std::span<const models::NamedTensor> from) {
  for (const auto& [name, tensor] : from) to.push_back({absl::StrCat(prefix, name), tensor});
}

}  // namespace

Trainer::Trainer(const models::Model& model, const data::Dataset& dataset, Collectives& collectives,
                 TrainerOptions options, Timeline* timeline)
    : model_(model),
      dataset_(dataset),
      collectives_(collectives),
      options_(std::move(options)),
      timeline_(timeline),
      replicas_(ReplicasOfRank(collectives.rank(), collectives.size(), options_.sync.replicas)),
      batches_(dataset, options_.transform, collectives.device()),
      buffers_(model.buffers, replicas_.size() + 1, collectives.device()),
      layout_(model.parameters),
      sync_(layout_, collectives, options_.sync, timeline),
      optimizer_(layout_, sync_.mean(), options_.optimizer),
      waiting_(collectives.device()) {
  model.set_training(true);
}

absl::Status Trainer::RunStep(int batches, Feed feed, std::vector<at::Tensor>& losses) {
  if (!options_.sync.horovod) RETURN_IF_ERROR(ShareBuffers());
  const at::Tensor weight = GradientWeight(batches);
  for (int replica = 0; replica < replicas_.size(); ++replica) {
    buffers_.Use(replica);
    for (int index = 0; index < batches; ++index) {
      const at::Tensor loss = Loss(feed(replica, index));
      const Timeline::Span span(timeline_, "backward");
      sync_.Backward(loss, weight, /*last_batch=*/index + 1 == batches);  // Gradients leave as they become ready.
      losses.push_back(loss.detach());
    }
  }
  {
    const Timeline::Span span(timeline_, "wait for gradients");
    waiting_.Start();
    RETURN_IF_ERROR(sync_.Finish());
    RETURN_IF_ERROR(FindUnused());
    waiting_.Stop();
  }
  const Timeline::Span span(timeline_, "optimizer");
  optimizer_.Step(unused_);
  return absl::OkStatus();
}

absl::Status Trainer::FindUnused() {
  if (!options_.optimizer.may_skip || !options_.optimizer.has_inertia()) return absl::OkStatus();
  // A graph can't wait for the answer, and its steps are all alike.
  if (recording_) return absl::OkStatus();
  ASSIGN_OR_RETURN(unused_, sync_.FindUnused());
  return absl::OkStatus();
}

absl::StatusOr<std::vector<at::Tensor>> Trainer::Step(int64_t step) {
  optimizer_.SetLearningRate(LearningRateAt(step));
  const std::vector<BatchRange> ranges = options_.plan.BatchesOf(step);
  const bool whole = std::ssize(ranges) == options_.plan.accumulate && ranges.back().count == options_.plan.batch_size;
  if (options_.new_graph && whole) {
    if (steps_run_ == kStepsBeforeRecording) return ReplayStep(step, ranges);
    ++steps_run_;
  }
  const auto feed = [&](int replica, int index) {
    const Timeline::Span span(timeline_, "data");
    if (index == 0) SeedGenerators(collectives_.device(), SeedOf(step, replica));
    return batches_.Train(replicas_.begin + replica, ranges[index].first, ranges[index].count);
  };
  std::vector<at::Tensor> losses;
  RETURN_IF_ERROR(RunStep(ranges.size(), feed, losses));
  RETURN_IF_ERROR(CheckKernelsHadRoom(collectives_.device()));
  return losses;
}

// What differs from step to step is set outside the graph: the batches, the seeds and the learning rate.
absl::StatusOr<std::vector<at::Tensor>> Trainer::ReplayStep(int64_t step, std::span<const BatchRange> ranges) {
  const Timeline::Span span(timeline_, "graph");
  size_t slot = 0;
  for (int replica = replicas_.begin; replica < replicas_.end; ++replica) {
    for (const BatchRange& range : ranges) {
      const data::Batch batch = batches_.Train(replica, range.first, range.count);
      if (graph_ == nullptr) graph_inputs_.push_back({batch.images.clone(), batch.labels.clone()});
      graph_inputs_[slot].images.copy_(batch.images);
      graph_inputs_[slot++].labels.copy_(batch.labels);
    }
  }
  if (graph_ == nullptr) RETURN_IF_ERROR(RecordGraph());
  for (int replica = 0; replica < replicas_.size(); ++replica) graph_->Seed(replica, SeedOf(step, replica));
  RETURN_IF_ERROR(graph_->Replay());
  // The graph's own collectives run out of the watchdog's sight.
  RETURN_IF_ERROR(collectives_.Watch("the end of a step in the CUDA graph"));
  return at::stack(graph_losses_).unbind();
}

absl::Status Trainer::RecordGraph() {
  graph_ = options_.new_graph(collectives_.device(), replicas_.size());
  const auto enqueue = [this] {
    const int batches = options_.plan.accumulate;
    const auto feed = [&](int replica, int index) {
      if (index == 0) graph_->DrawFrom(replica);
      return graph_inputs_[replica * batches + index];
    };
    graph_losses_.clear();
    return RunStep(batches, feed, graph_losses_);
  };
  recording_ = true;
  const absl::Status status = models::CatchTorchErrors([&] { return graph_->Record(enqueue); });
  recording_ = false;
  if (!absl::IsInternal(status)) return status.ok() ? CheckKernelsHadRoom(collectives_.device()) : status;
  return Invalid(
      "--cuda-graph can't record this model's step: ", status.message().substr(0, status.message().find('\n')),
      "\nA graph can't read values from the GPU or wait for it. Use --no-cuda-graph.");
}

at::Tensor Trainer::Loss(const data::Batch& batch) {
  const Timeline::Span span(timeline_, "forward");
  const Autocast autocast(collectives_.device(), options_.precision);
  models::BatchCounts counts;
  const at::Tensor logits = Forward(model_, batch.images);
  counts.Apply();
  return models::CrossEntropy(logits.scalar_type() == at::kFloat ? logits : logits.to(at::kFloat), batch.labels);
}

at::Tensor Trainer::GradientWeight(int batches) const {
  const at::Tensor& scale = optimizer_.loss_scale();
  if (batches == 1) return scale;
  return scale.defined() ? scale.div(batches) : at::full({}, 1.0 / batches, at::TensorOptions(collectives_.device()));
}

absl::Status Trainer::ShareBuffers() {
  if (buffers_.empty()) return absl::OkStatus();
  const Timeline::Span span(timeline_, "broadcast buffers");
  waiting_.Start();
  RETURN_IF_ERROR(collectives_.Broadcast(buffers_.bytes(0), "the broadcast of buffers"));
  waiting_.Stop();
  for (int replica = 1; replica < replicas_.size(); ++replica) buffers_.bytes(replica).copy_(buffers_.bytes(0));
  return absl::OkStatus();
}

absl::Status Trainer::BroadcastState() {
  std::vector<at::Tensor> state = options_.sync.horovod ? optimizer_.FlatState() : std::vector<at::Tensor>();
  state.insert(state.end(), weights().begin(), weights().end());
  for (const at::Tensor& flat : state) RETURN_IF_ERROR(collectives_.Broadcast(flat, "the first broadcast"));
  for (const auto& [name, parameter] : model_.parameters) {
    if (!parameter.requires_grad()) RETURN_IF_ERROR(collectives_.Broadcast(parameter, "the first broadcast"));
  }
  RETURN_IF_ERROR(ShareBuffers());
  TakeWaitSeconds();
  return absl::OkStatus();
}

void Trainer::BeginEpoch(int64_t epoch) {
  epoch_ = epoch;
  const int replicas = options_.sync.replicas;
  const uint64_t order_seed = options_.seed + (options_.reshuffle ? epoch : 0);
  batches_.BeginEpoch(data::EpochOrder(dataset_.train.count, replicas, order_seed), replicas, options_.seed, epoch);
}

absl::StatusOr<Score> Trainer::Evaluate(comm::Job& job) {
  const Timeline::Span span(timeline_, "evaluation");
  const int spare = replicas_.size();
  RETURN_IF_ERROR(
      collectives_.Broadcast(buffers_.bytes(spare).copy_(buffers_.bytes(0)), "the broadcast before evaluation"));
  buffers_.Use(spare);
  const Autocast autocast(collectives_.device(), options_.precision);
  ASSIGN_OR_RETURN(Score score, trainers::Evaluate(model_, dataset_, batches_, job));
  RETURN_IF_ERROR(CheckKernelsHadRoom(collectives_.device()));
  return score;
}

double Trainer::LearningRateAt(int64_t step) const {
  return options_.schedule.LearningRateAt(epoch_ * options_.plan.steps() + step, options_.plan.steps());
}

uint64_t Trainer::SeedOf(int64_t step, int replica) const {
  return Scramble(Scramble(Scramble(Scramble(options_.seed) + epoch_) + step) + replicas_.begin + replica);
}

std::vector<models::NamedTensor> Trainer::SharedState() const {
  std::vector<models::NamedTensor> state;
  AppendPrefixed(state, "model/", model_.parameters);
  AppendPrefixed(state, "optimizer/", optimizer_.NamedState());
  return state;
}

std::vector<models::NamedTensor> Trainer::ReplicaState() const {
  std::vector<models::NamedTensor> state;
  for (int replica = 0; replica < replicas_.size(); ++replica) {
    AppendPrefixed(state, absl::StrCat("replica/", replicas_.begin + replica, "/"), buffers_.tensors(replica));
  }
  return state;
}

std::vector<models::NamedTensor> Trainer::ModelState() const {
  std::vector<models::NamedTensor> state = model_.parameters;
  AppendPrefixed(state, "", buffers_.tensors(0));
  return state;
}

}  // namespace lockstep::trainers
