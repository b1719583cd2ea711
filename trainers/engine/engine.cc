#include "trainers/engine/engine.h"

#include <ATen/ops/stack.h>

#include <algorithm>

#include "base/status.h"
#include "trainers/device/setup.h"
#include "trainers/sync/checksum.h"

namespace lockstep::trainers {

Engine::Engine(const models::Model& model, const Config& config, Collectives& collectives, const EngineOptions& options)
    : model_(model),
      config_(config),
      collectives_(collectives),
      options_(options),
      shares_buffers_(StrategyOf(config).shares_buffers),
      replicas_(ReplicasOf(collectives.rank())),
      buffers_(model.buffers, replicas_.size() + 1, device(), /*by_copy=*/options.users_module),
      layout_(model.parameters),
      waiting_(device()) {
  if (options.sharding != Sharding::kNone) ownership_.emplace(model.parameters, collectives);
  if (options.sharding != Sharding::kParameters) LayOutGradients();
}

// The next four functions are the step, for the command, for Run and for DataParallel.

void Engine::BeginStep(Position position, StepGraph* recording) {
  position_ = position;
  recording_ = recording;
  if (shards_) mean_.clear(), shards_->tensors.SetInPass(true);
  if (shares_buffers_ && options_.users_module) CopyFirstBuffers();  // The user may have changed them.
}

void Engine::BeginReplica(int replica) {
  buffers_.Use(replica);
  intake().set_trial(false);
  if (recording_ != nullptr) return recording_->DrawFrom(replica);
  if (options_.in_run) SeedGenerators(device(), SeedOf(position_, replicas_[replica]));
}

void Engine::Backward(const at::Tensor& loss, const at::Tensor& weight, bool last_batch) {
  const Timeline::Span span(options_.timeline, "backward");
  if (checksummed_) loss_checksum_ = Checksum(loss, loss_checksum_);
  // Gradients leave as they become ready.
  shards_ ? shards_->sync->Backward(loss, weight, last_batch) : sync_->Backward(loss, weight, last_batch);
}

absl::Status Engine::FinishStep(std::span<uint8_t> votes) {
  const Timeline::Span span(options_.timeline, "wait for gradients");
  buffers_.Use(0);
  if (options_.in_run) waiting_.Start();
  RETURN_IF_ERROR(shards_ ? shards_->sync->Finish() : sync_->Finish());
  if (shards_) {
    shards_->tensors.SetInPass(false);
    mean_ = shards_->sync->OwnMeans();
  }
  // A graph can't wait for the answer, and its steps are all alike.
  if (options_.finds_unused && recording_ == nullptr) RETURN_IF_ERROR(FindUnused(votes));
  if (shares_buffers_) RETURN_IF_ERROR(ShareBuffers());
  if (options_.in_run) waiting_.Stop();
  return absl::OkStatus();
}

void Engine::BeginTrial(int replica, const at::Tensor& buffers) {
  const int spare = replicas_.size();
  buffers_.Use(0);
  buffers_.bytes(spare).copy_(buffers[replica % buffers.size(0)]);
  buffers_.Use(spare);
  intake().set_trial(true);
  SeedGenerators(device(), SeedOf(position_, replica));
}

void Engine::set_checksummed(bool checksummed) {
  checksummed_ = checksummed;
  loss_checksum_ = 0;
  intake().set_checksummed(checksummed);
}

uint32_t Engine::ReplicaChecksum() { return std::exchange(loss_checksum_, 0) ^ intake().checksum(); }

const at::Tensor& Engine::CurrentBuffers() {
  buffers_.Store();
  return buffers_.bytes(buffers_.in_use());
}

void Engine::Detach() {
  if (sync_) sync_->Abandon();
  sync_.reset();
  waiting_ = DeviceStopwatch(device());
}

void Engine::Attach() {
  replicas_ = ReplicasOf(collectives_.rank());
  buffers_.Resize(replicas_.size() + 1);
  sync_.emplace(layout_, collectives_, config_, options_.timeline, mean_);
}

Replicas Engine::ReplicasOf(int rank) const {
  return DealReplicas(rank, collectives_.size(), config_.replicas, /*in_turn=*/sharding() == Sharding::kParameters);
}

GradientIntake& Engine::intake() {
  if (shards_) return *shards_->sync;
  return sync_->accumulator();
}

void Engine::LayOutAnew() {
  shards_ ? shards_->sync.reset() : sync_.reset();
  gradient_views_.clear();
  mean_.clear();
  layout_ = FlatLayout(model_.parameters);
  LayOutGradients();
}

void Engine::LayOutGradients() {
  if (shards_) {
    shards_->sync.emplace(layout_, shards_->tensors, config_);
    for (int i = 0; i < layout_.size(); ++i)
      gradient_views_.push_back(shards_->tensors.GradientOf(layout_.parameter(i)).shown);
    return;
  }
  mean_ = layout_.Zeros();
  gradient_views_ = layout_.Views(mean_);
  sync_.emplace(layout_, collectives_, config_, options_.timeline, mean_);
}

void Engine::ShardParameters() {
  shards_.reset(new Shards{{model_.parameters, *ownership_, collectives_, BytesOfMib(config_.bucket_mb)}});
  LayOutGradients();
}

absl::Status Engine::BeginUpdate(std::vector<at::Tensor> parameters) {
  if (!ownership_) return absl::OkStatus();
  if (shards_) {
    shards_->tensors.CheckInPlace();
    RETURN_IF_ERROR(shards_->tensors.Settle(/*writing=*/true));
    shards_->tensors.DropBorrowed();
    shards_->tensors.SetUpdating(true);
  }
  updated_ = std::move(parameters);
  std::erase_if(updated_, [](const at::Tensor& parameter) { return !parameter.grad().defined(); });
  for (const at::Tensor& parameter : updated_)
    hidden_gradients_.push_back(Owns(parameter) ? parameter.grad() : std::exchange(parameter.mutable_grad(), {}));
  return absl::OkStatus();
}

absl::Status Engine::EndUpdate() {
  if (!ownership_) return absl::OkStatus();
  const std::vector<at::Tensor> updated = std::exchange(updated_, {});
  for (size_t i = 0; const at::Tensor& gradient : std::exchange(hidden_gradients_, {}))
    updated[i++].mutable_grad() = gradient;
  if (!shards_) return Spread(updated);
  shards_->tensors.SetUpdating(false);
  return absl::OkStatus();
}

absl::Status Engine::Unshard() {
  if (!shards_) return absl::OkStatus();
  mean_.clear();
  RETURN_IF_ERROR(shards_->tensors.GatherAll());
  RETURN_IF_ERROR(collectives_.Drain());
  shards_.reset();
  return absl::OkStatus();
}

std::vector<models::NamedTensor> Engine::HeldParameters(bool only_own) {
  if (shards_) shards_->tensors.CheckInPlace(), shards_->tensors.DropBorrowed();
  std::vector<models::NamedTensor> held;
  for (const auto& [name, parameter] : model_.parameters) {
    if ((shards_ || only_own) && !Owns(parameter)) continue;
    const ShardedTensors::Entry* entry = shards_ ? shards_->tensors.Find(parameter) : nullptr;
    held.push_back(
        {name, entry ? entry->values.variable_data().set_requires_grad(parameter.requires_grad()) : parameter});
  }
  return held;
}

absl::Status Engine::FindUnused(std::span<uint8_t> votes) {
  unused_.clear();
  for (int i = 0; i < layout_.size(); ++i) unused_.push_back(!intake().used(i));
  unused_.insert(unused_.end(), votes.begin(), votes.end());
  RETURN_IF_ERROR(collectives_.IntersectOnHost(unused_, "the search for unused parameters"));
  std::copy(unused_.begin() + layout_.size(), unused_.end(), votes.begin());
  unused_.resize(layout_.size());
  return absl::OkStatus();
}

void Engine::PublishGradients() {
  for (int i = 0; i < layout_.size(); ++i) {
    if (unused_.empty() || !unused_[i]) layout_.parameter(i).mutable_grad() = gradient_views_[i].variable_data();
  }
}

absl::Status Engine::ShareBuffers() {
  if (buffers_.empty()) return absl::OkStatus();
  const Timeline::Span span(options_.timeline, "broadcast buffers");
  RETURN_IF_ERROR(Settle());
  if (collectives_.size() > 1) {
    if (collectives_.rank() == 0) buffers_.Store();
    RETURN_IF_ERROR(collectives_.Broadcast(buffers_.bytes(0), "the broadcast of buffers"));
    if (collectives_.rank() != 0) buffers_.Load();
  }
  CopyFirstBuffers();
  return absl::OkStatus();
}

void Engine::CopyFirstBuffers() {
  if (buffers_.empty() || replicas_.size() == 1) return;
  buffers_.Store();
  for (int replica = 1; replica < replicas_.size(); ++replica) buffers_.bytes(replica).copy_(buffers_.bytes(0));
}

absl::Status Engine::BroadcastModel(const Flat& flat) {
  std::vector<at::Tensor> tensors = flat;
  for (const auto& [name, parameter] : model_.parameters) {
    if (shards_ || parameter.storage().nbytes() == 0) continue;
    if (flat.empty() || !parameter.requires_grad()) tensors.push_back(parameter.detach());
  }
  for (const at::Tensor& tensor : tensors)
    RETURN_IF_ERROR(collectives_.Broadcast(tensor, "the broadcast of parameters"));
  return ShareBuffers();
}

absl::Status Engine::WithFirstBuffers(absl::FunctionRef<absl::Status()> body) {
  const int spare = replicas_.size();
  RETURN_IF_ERROR(Settle());
  buffers_.Store();
  RETURN_IF_ERROR(
      collectives_.Broadcast(buffers_.bytes(spare).copy_(buffers_.bytes(0)), "the broadcast before evaluation"));
  RETURN_IF_ERROR(collectives_.Drain());  // Or `body` might see the remains of a broadcast that failed.
  buffers_.Use(spare);
  RETURN_IF_ERROR(body());
  buffers_.Use(0);
  return absl::OkStatus();
}

const at::Tensor& Engine::FirstBuffers() {
  buffers_.Use(0);
  buffers_.Store();
  return buffers_.bytes(0);
}

absl::StatusOr<at::Tensor> Engine::GatherBuffers() {
  const at::Tensor& first = FirstBuffers();
  if (shares_buffers_ || buffers_.empty()) return first.unsqueeze(0).clone();
  RETURN_IF_ERROR(Settle());
  const at::Tensor padded = first.new_zeros({collectives_.size(), ReplicasOf(0).size(), first.numel()});
  for (int own = 0; own < replicas_.size(); ++own) padded[collectives_.rank()][own].copy_(buffers_.bytes(own));
  RETURN_IF_ERROR(collectives_.AllGather(padded, "the gathering of buffers"));
  std::vector<at::Tensor> rows(config_.replicas);
  for (int rank = 0; rank < collectives_.size(); ++rank) {
    for (int own = 0; own < ReplicasOf(rank).size(); ++own) rows[ReplicasOf(rank)[own]] = padded[rank][own];
  }
  return at::stack(rows);
}

void Engine::SetBuffers(const at::Tensor& rows) {
  buffers_.Use(0);
  for (int own = 0; own < replicas_.size(); ++own) buffers_.bytes(own).copy_(rows[replicas_[own] % rows.size(0)]);
  buffers_.Load();
}

std::vector<models::NamedTensor> Engine::ReplicaState() const {
  buffers_.Store();
  std::vector<models::NamedTensor> state;
  for (int replica = 0; replica < replicas_.size(); ++replica) {
    for (const auto& [name, tensor] : buffers_.tensors(replica))
      state.push_back({absl::StrCat("replica/", replicas_[replica], "/", name), tensor});
  }
  return state;
}

absl::Status Engine::LoadBuffers() {
  buffers_.Load();
  return shares_buffers_ ? ShareBuffers() : absl::OkStatus();
}

uint64_t Engine::SeedOf(Position position, int64_t replica) const {
  // SplitMix64's output function.
  const auto scramble = [](uint64_t x) {
    x += 0x9e3779b97f4a7c15;
    x = (x ^ (x >> 30)) * 0xbf58476d1ce4e5b9;
    x = (x ^ (x >> 27)) * 0x94d049bb133111eb;
    return x ^ (x >> 31);
  };
  const uint64_t seed = scramble(scramble(scramble(scramble(config_.seed) + position.epoch) + position.step) + replica);
  return position.draw == 0 ? seed : scramble(seed + position.draw);
}

}  // namespace lockstep::trainers
