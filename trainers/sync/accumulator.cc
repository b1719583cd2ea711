#include "trainers/sync/accumulator.h"

#include <ATen/ops/_foreach_add.h>
#include <ATen/ops/_foreach_copy.h>

#include <algorithm>

#include "trainers/sync/arithmetic.h"
#include "trainers/sync/checksum.h"

namespace lockstep::trainers {

Accumulator::Accumulator(const FlatLayout& layout, const TreeWalk& walk, bool compress,
                         std::function<void(int)> on_ready, int64_t bucket_bytes, Flat mean)
    : GradientIntake(layout),
      walk_(walk),
      compress_(compress),
      on_ready_(std::move(on_ready)),
      mean_(mean.empty() ? layout.Zeros() : std::move(mean)),
      intake_of_(layout.size()),
      stages_(layout.size()) {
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
}

void Accumulator::Backward(const at::Tensor& loss, const at::Tensor& weight, bool last_batch) {
  last_batch_ = last_batch;
  received_.assign(layout_.size(), false);
  Backpropagate(loss, weight);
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

at::Tensor Accumulator::Lend(int i) {
  if (stages_[i] != Stage::kEmpty) return {};
  stages_[i] = Stage::kClaimed;
  return Leaf(i).variable_data();
}

void Accumulator::Take(int i, at::Tensor gradient) {
  got_several_ |= std::exchange(received_[i], true) != 0;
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
  if (checksummed_) checksums_[members[0]] = AuditChecksum(compress_ ? extent.Of(mean_) : intake.levels[top_]);
  if (trial_) return;
  if (compress_) intake.levels[top_].copy_(extent.Of(mean_));
  for (int level = top_; level > top_ - walk_.additions[replica_]; --level)
    Add(intake.levels[level - 1], intake.levels[level]);
  if (replica_ + 1 == walk_.additions.size()) std::ranges::for_each(members, std::ref(on_ready_));
}

}  // namespace lockstep::trainers
