#include "trainers/shard/sharded_sync.h"

#include <ATen/ops/empty.h>

#include <algorithm>

#include "base/status.h"
#include "trainers/shard/sealed_tensor.h"
#include "trainers/sync/arithmetic.h"
#include "trainers/sync/checksum.h"
#include "trainers/sync/tree_stage.h"

namespace lockstep::trainers {

ShardedSync::ShardedSync(const FlatLayout& layout, ShardedTensors& tensors, const Config& config)
    : GradientIntake(layout), tensors_(tensors), replicas_(config.replicas), compress_(config.compression == "fp16") {
  for (int i = 0; i < layout.size(); ++i) parameters_.push_back({&tensors.GradientOf(layout.parameter(i))});
  tensors.send = [this](ShardedTensors::Entry& gradient) {
    const OnTrainingThread training;
    Parameter& parameter = *std::ranges::lower_bound(parameters_, &gradient, {}, &Parameter::gradient);
    RETURN_IF_ERROR(AddTurn(parameter));
    return turn_ + 1 == turns_ ? HandToOwner(parameter) : absl::OkStatus();
  };
}

void ShardedSync::Backward(const at::Tensor& loss, const at::Tensor& weight, bool last_batch) {
  last_batch_ = last_batch;
  Backpropagate(loss, weight);
  if (!last_batch) return;
  for (int i = layout_.size() - 1; i >= 0; --i) {
    if (!IsSent(i)) Complete(i);
  }
  for (Parameter& parameter : parameters_) parameter.is_complete = false;
  if (!trial_) ThrowIfFailed(EndTurn());
}

void ShardedSync::Take(int i, at::Tensor gradient) {
  Parameter& parameter = parameters_[i];
  const at::Tensor& like = parameter.gradient->shown;
  if (parameter.leaf.defined()) {
    parameter.leaf.add_(gradient);
  } else {
    parameter.leaf = gradient.strides() == like.strides() ? std::move(gradient) : NewValuesFor(like).copy_(gradient);
  }
  if (last_batch_) Complete(i);
}

void ShardedSync::Complete(int i) {
  auto& [gradient, leaf, sums, is_complete] = parameters_[i];
  is_complete = true;
  used_[i] = leaf.defined() || (turn_ > 0 && used_[i]);
  leaf = InMemoryOrder(leaf.defined() ? leaf : NewValuesFor(gradient->shown).zero_());
  if (checksummed_) checksums_[i] = AuditChecksum(leaf);
  if (trial_) return leaf.reset();
  if (compress_) leaf = leaf.to(at::kHalf);
  tensors_.Offer(*gradient);
  waiting_bytes_ += leaf.nbytes();
  if (waiting_bytes_ < tensors_.block_bytes()) return;
  waiting_bytes_ = 0;
  ThrowIfFailed(tensors_.SendOffered());
}

absl::Status ShardedSync::EndTurn() {
  RETURN_IF_ERROR(tensors_.Settle());
  waiting_bytes_ = 0;
  ++turn_;
  return absl::OkStatus();
}

absl::Status ShardedSync::Finish() {
  if (turn_ < turns_) {  // This rank has no replica in the last turn, but its slices to add.
    for (const Parameter& parameter : parameters_) tensors_.Offer(*parameter.gradient);
    RETURN_IF_ERROR(EndTurn());
  }
  turn_ = 0;
  return tensors_.Settle();
}

absl::Status ShardedSync::AddTurn(Parameter& parameter) {
  const at::Tensor& like = parameter.gradient->shown;
  const size_t rank = collectives_.rank(), ranks = collectives_.size(), first_leaf = turn_ * ranks;
  const size_t senders = std::min(ranks, replicas_ - first_leaf), count = Share{rank, ranks}.Of(like.numel()).count;
  const at::Tensor inbox = at::empty(senders * count, compress_ ? like.options().dtype(at::kHalf) : like.options());
  std::vector<comm::Slice> to(ranks), from(ranks);
  for (size_t peer = 0; peer < ranks; ++peer) {
    if (rank < senders) to[peer] = Share{peer, ranks}.Of(like.numel());
    if (peer < senders) from[peer] = {peer * count, count};
  }
  const at::Tensor leaf = rank < senders ? std::exchange(parameter.leaf, {}) : inbox.new_empty(0);
  tensors_.stream().Uses(leaf);
  RETURN_IF_ERROR(collectives_.AllToAll(leaf, to, inbox, from, parameter.gradient->name));
  std::vector<at::Tensor>& sums = parameter.sums;
  for (size_t sender = 0; sender < senders; ++sender) {
    sums.push_back(inbox.narrow(0, sender * count, count));
    for (int left = walk_.additions[first_leaf + sender]; left > 0; --left, sums.pop_back())
      Add(sums.end()[-2], sums.back());
  }
  // A view would keep the whole inbox until the next turn.
  for (at::Tensor& sum : sums) {
    if (turn_ + 1 < turns_ && sum.is_alias_of(inbox)) sum = sum.clone();
  }
  return absl::OkStatus();
}

absl::Status ShardedSync::HandToOwner(Parameter& parameter) {
  ShardedTensors::Entry& gradient = *parameter.gradient;
  const at::Tensor slice = std::exchange(parameter.sums, {})[0].to(gradient.shown.scalar_type());
  Divide(slice, replicas_);
  const bool owns = gradient.owner == collectives_.rank();
  const size_t ranks = collectives_.size();
  std::vector<comm::Slice> to(ranks), from(ranks);
  to[gradient.owner].count = slice.numel();
  for (size_t peer = 0; owns && peer < ranks; ++peer) from[peer] = Share{peer, ranks}.Of(gradient.shown.numel());
  const at::Tensor mean = owns ? NewValuesFor(gradient.shown) : slice.new_empty(0);
  RETURN_IF_ERROR(collectives_.AllToAll(slice, to, InMemoryOrder(mean), from, gradient.name));
  ShardedTensors::SetValues(gradient, owns ? mean : at::Tensor());
  gradient.exists = true;
  return absl::OkStatus();
}

Flat ShardedSync::OwnMeans() const {
  Flat means;
  for (const Parameter& parameter : parameters_) {
    if (parameter.gradient->owner == collectives_.rank()) means.push_back(InMemoryOrder(parameter.gradient->values));
  }
  return means;
}

}  // namespace lockstep::trainers
