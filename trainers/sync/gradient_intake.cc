#include "trainers/sync/gradient_intake.h"

#include "absl/cleanup/cleanup.h"
#include "models/kernels/gradient_receiver.h"
#include "models/kernels/kernel_node.h"

namespace lockstep::trainers {

class GradientIntake::Hook final : public models::GradientReceiver {
 public:
  Hook(GradientIntake& owner, int index) : owner_(owner), index_(index) {}

  at::Tensor TakeDestination() override { return owner_.running_ ? owner_.Lend(index_) : at::Tensor(); }

  void operator()(const at::Tensor& parameter) override {
    const std::string& name = owner_.layout_.name(index_);
    TORCH_CHECK(owner_.running_, name, " got a gradient from a plain backward(), which no other rank would see.\n",
                "Give the loss to Lockstep in its place.");
    TORCH_CHECK(!owner_.IsSent(index_), name,
                " got a second gradient in one backward pass, after its first was sent.\n",
                "Give torch.utils.checkpoint use_reentrant=False.");
    at::Tensor gradient = std::exchange(parameter.mutable_grad(), {});
    if (gradient.is_sparse()) gradient = gradient.to_dense();
    if (owner_.discard_.defined()) gradient.masked_fill_(owner_.discard_, 0);
    owner_.Take(index_, std::move(gradient));
  }

 private:
  GradientIntake& owner_;
  int index_;
};

GradientIntake::GradientIntake(const FlatLayout& layout)
    : layout_(layout), used_(layout.size()), checksums_(layout.size()) {
  for (int i = 0; i < layout.size(); ++i) {
    TORCH_CHECK(!torch::autograd::impl::post_acc_grad_hooks(layout.parameter(i)), layout.name(i),
                " is already being synchronized, or has a post-accumulate-grad hook.");
  }
  for (int i = 0; i < layout.size(); ++i)
    torch::autograd::impl::set_post_acc_grad_hooks(layout.parameter(i), std::make_unique<Hook>(*this, i));
}

GradientIntake::~GradientIntake() {
  for (int i = 0; i < layout_.size(); ++i)
    torch::autograd::impl::set_post_acc_grad_hooks(layout_.parameter(i), nullptr);
}

void GradientIntake::Backpropagate(const at::Tensor& loss, const at::Tensor& weight) {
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
}

uint32_t GradientIntake::checksum() const {
  uint32_t all = 0;
  for (const uint32_t one : checksums_) all = all * 0x9e3779b1 + one;
  return all;
}

}  // namespace lockstep::trainers
