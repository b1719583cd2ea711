#include "trainers/sync/accumulator.h"

#include <algorithm>

#include "absl/cleanup/cleanup.h"
#include "models/kernels/gradient_receiver.h"
#include "trainers/sync/arithmetic.h"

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
                         std::function<void(int)> on_ready)
    : layout_(layout),
      walk_(walk),
      compress_(compress),
      on_ready_(std::move(on_ready)),
      mean_(layout.Zeros()),
      stages_(layout.size()),
      used_(layout.size()) {
  if (compress) leaves_.push_back(layout.Views(mean_));
  for (int level = 0; level < walk.depth; ++level) {
    const Flat& flat = stack_.emplace_back(compress ? layout.Zeros(at::kHalf) : level == 0 ? mean_ : layout.Zeros());
    if (!compress) leaves_.push_back(layout.Views(flat));
    extents_.emplace_back();
    for (int i = 0; i < layout.size(); ++i) extents_.back().push_back(layout.extent(i).Of(flat));
  }
  for (int i = 0; i < layout.size(); ++i) {
    TORCH_CHECK(!torch::autograd::impl::post_acc_grad_hooks(layout.parameter(i)), layout.name(i),
                " is already being synchronized.");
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
  for (int i = 0; i < layout_.size(); ++i) layout_.parameter(i).mutable_grad().reset();
  if (loss.requires_grad()) {
    running_ = true;
    const absl::Cleanup stop = [this] { running_ = false; };
    loss.backward(weight);
  }
  if (!last_batch) return;

  for (int i = layout_.size() - 1; i >= 0; --i) {
    if (stages_[i] != Stage::kFinal) Finalize(i);
  }
  std::ranges::fill(stages_, Stage::kEmpty);
  top_ += 1 - walk_.additions[replica_];
  if (++replica_ == walk_.additions.size()) replica_ = top_ = 0;
}

at::Tensor Accumulator::Lend(int i) {
  if (!running_ || stages_[i] != Stage::kEmpty) return {};
  stages_[i] = Stage::kLent;
  return Leaf(i).variable_data();
}

void Accumulator::Receive(int i) {
  TORCH_CHECK(running_, layout_.name(i), " got a gradient from a plain backward(), which no other rank would see.\n",
              "Call DataParallel's Backward or Accumulate in its place.");
  TORCH_CHECK(stages_[i] != Stage::kFinal, layout_.name(i),
              " got a second gradient in one backward pass, after its first was sent.");
  at::Tensor gradient = std::exchange(layout_.parameter(i).mutable_grad(), {});
  if (gradient.is_sparse()) gradient = gradient.to_dense();
  if (stages_[i] == Stage::kWritten) {
    Leaf(i).add_(gradient);
  } else if (gradient.data_ptr() != Leaf(i).data_ptr()) {
    Leaf(i).copy_(gradient);
  }
  stages_[i] = Stage::kWritten;
  if (last_batch_) Finalize(i);
}

// The additions follow at once, while the gradient is still in the cache.
void Accumulator::Finalize(int i) {
  used_[i] = stages_[i] == Stage::kWritten;
  if (!used_[i]) Leaf(i).zero_();
  stages_[i] = Stage::kFinal;
  if (compress_) extents_[top_][i].copy_(layout_.extent(i).Of(mean_));
  for (int level = top_; level > top_ - walk_.additions[replica_]; --level)
    Add(extents_[level - 1][i], extents_[level][i]);
  if (replica_ + 1 == walk_.additions.size()) on_ready_(i);
}

}  // namespace lockstep::trainers
