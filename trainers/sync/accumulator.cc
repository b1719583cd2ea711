#include "trainers/sync/accumulator.h"

#include <ATen/ops/_foreach_add.h>
#include <ATen/ops/_foreach_copy.h>

#include <algorithm>

#include "absl/cleanup/cleanup.h"
#include "models/kernels/gradient_receiver.h"
#include "models/kernels/kernel_node.h"
#include "trainers/sync/arithmetic.h"
#include "trainers/sync/checksum.h"

namespace lockstep::trainers {

class Accumulator::Hook final : public models::GradientReceiver {
 public:
  Hook(Accumulator& owner, int index) : owner_(owner), index_(index) {}
  at::Tensor TakeDestination() override { return owner_.Lend(index_); }
  void operator()(const at::Tensor& /*parameter*/) override { owner_.Receive(index_); }

 private:
  Accumulator& owner_;
  int index_;
};

Accumulator::Accumulator(const FlatLayout& layout, const TreeWalk& walk, bool compress,
                         std::function<void(int)> on_ready, int64_t bucket_bytes, Flat mean)
    : layout_(layout),
      walk_(walk),
      compress_(compress),
      on_ready_(std::move(on_ready)),
      mean_(mean.empty() ? layout.Zeros() : std::move(mean)),
      intake_of_(layout.size()),
      stages_(layout.size()),
      used_(layout.size()) {
  if (compress) leaves_.push_back(layout.Views(mean_));
  for (int level = 0; level < walk.depth; ++level) {
    const Flat& flat = stack_.emplace_back(compress ? layout.Zeros(at::kHalf) : level == 0 ? mean_ : layout.Zeros());
    if (!compress) leaves_.push_back(layout.Views(flat));
  }
  for (const Bucket& bucket : layout.Buckets(bucket_bytes)) {
    for (const int member : bucket.members) intake_of_[member] = intakes_.size();
    Intake& intake = intakes_.emplace_back(Intake{bucket});
    for (const Flat& flat : stack_) intake.levels.push_back(bucket.extent.Of(flat));
  }
  for (int i = 0; i < layout.size(); ++i) {
    TORCH_CHECK(!torch::autograd::impl::post_acc_grad_hooks(layout.parameter(i)), layout.name(i),
                " is already being synchronized, or has a post-accumulate-grad hook.");
  }
  for (int i = 0; i < layout.size(); ++i) {
    torch::autograd::impl::set_post_acc_grad_hooks(layout.parameter(i), std::make_unique<Hook>(*this, i));
  }
}

Accumulator::~Accumulator() {
  for (int i = 0; i < layout_.size(); ++i)
    torch::autograd::impl::set_post_acc_grad_hooks(layout_.parameter(i), nullptr);
}

void Accumulator::Backward(const at::Tensor& loss, const at::Tensor& weight, bool last_batch) {
  last_batch_ = last_batch;
  received_.assign(layout_.size(), false);
  for (int i = 0; i < layout_.size(); ++i) layout_.parameter(i).mutable_grad().reset();
  if (loss.requires_grad()) {
    running_ = true;
    const absl::Cleanup stop = [this] { running_ = false; };
    models::Backpropagate(loss, weight);
  }
  discard_.reset();
  for (int i = 0; i < layout_.size(); ++i) {
    TORCH_CHECK(!layout_.parameter(i).grad().defined(), layout_.name(i),
                " has a post-accumulate-grad hook of its own, ",
                "which has replaced Lockstep's.\nDo that work after the loop over replicas.");
  }
  if (loss.requires_grad()) patient_ = got_several_;
  for (const int filled : std::exchange(filled_, {})) {
    if (Intake& intake = intakes_[filled]; stages_[intake.bucket.members[0]] != Stage::kFinal)
      Store(intake), Finalize(intake);
  }
  for (Intake& intake : intakes_) {
    Store(intake);
    if (last_batch && stages_[intake.bucket.members[0]] != Stage::kFinal) Finalize(intake);
  }
  if (!last_batch) return;

  std::ranges::fill(stages_, Stage::kEmpty);
  if (trial_) return;
  top_ += 1 - walk_.additions[replica_];
  if (++replica_ == walk_.additions.size()) replica_ = top_ = 0;
}

uint32_t Accumulator::checksum() const {
  uint32_t all = 0;
  for (const Intake& intake : intakes_) all = all * 0x9e3779b1 + intake.checksum;
  return all;
}

at::Tensor Accumulator::Lend(int i) {
  if (!running_ || stages_[i] != Stage::kEmpty) return {};
  stages_[i] = Stage::kClaimed;
  return Leaf(i).variable_data();
}

void Accumulator::Receive(int i) {
  TORCH_CHECK(running_, layout_.name(i), " got a gradient from a plain backward(), which no other rank would see.\n",
              "Give the loss to Lockstep in its place.");
  TORCH_CHECK(stages_[i] != Stage::kFinal, layout_.name(i),
              " got a second gradient in one backward pass, after its first was sent.\n",
              "Give torch.utils.checkpoint use_reentrant=False.");
  got_several_ |= std::exchange(received_[i], true) != 0;
  at::Tensor gradient = std::exchange(layout_.parameter(i).mutable_grad(), {});
  if (gradient.is_sparse()) gradient = gradient.to_dense();
  if (discard_.defined()) gradient.masked_fill_(discard_, 0);
  Intake& intake = intakes_[intake_of_[i]];
  // One launch can't write a place twice.
  if (std::ranges::count(intake.waiting, i, &std::pair<int, at::Tensor>::first) > 0) Store(intake);
  intake.waiting.emplace_back(i, std::move(gradient));
  if (stages_[i] == Stage::kEmpty) stages_[i] = Stage::kClaimed;
  if (intake.waiting.size() < intake.bucket.members.size()) return;
  Store(intake);
  if (last_batch_) patient_ ? filled_.push_back(intake_of_[i]) : Finalize(intake);
}

void Accumulator::Store(Intake& intake) {
  struct {
    std::vector<at::Tensor> leaves, gradients;
  } copies, sums;
  for (auto& [i, gradient] : intake.waiting) {
    const bool written = std::exchange(stages_[i], Stage::kWritten) == Stage::kWritten;
    if (!written && gradient.data_ptr() == Leaf(i).data_ptr()) continue;
    auto& list = written ? sums : copies;
    list.leaves.push_back(Leaf(i));
    list.gradients.push_back(std::move(gradient));
  }
  intake.waiting.clear();
  if (!copies.leaves.empty()) at::_foreach_copy_(copies.leaves, copies.gradients);
  if (!sums.leaves.empty()) at::_foreach_add_(sums.leaves, sums.gradients);
}

// The additions follow at once, while the gradients are still in the cache.
void Accumulator::Finalize(Intake& intake) {
  const auto& [members, extent] = intake.bucket;
  for (const int i : members) {
    const bool written = std::exchange(stages_[i], Stage::kFinal) == Stage::kWritten;
    used_[i] = written || (replica_ > 0 && used_[i]);
    if (!written) Leaf(i).zero_();
  }
  if (checksummed_) intake.checksum = QuickChecksum(compress_ ? extent.Of(mean_) : intake.levels[top_]);
  if (trial_) return;
  if (compress_) intake.levels[top_].copy_(extent.Of(mean_));
  for (int level = top_; level > top_ - walk_.additions[replica_]; --level)
    Add(intake.levels[level - 1], intake.levels[level]);
  if (replica_ + 1 == walk_.additions.size()) std::ranges::for_each(members, std::ref(on_ready_));
}

}  // namespace lockstep::trainers
