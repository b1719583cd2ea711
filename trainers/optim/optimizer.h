#ifndef TRAINERS_OPTIM_OPTIMIZER_H_
#define TRAINERS_OPTIM_OPTIMIZER_H_

#include <ATen/core/Tensor.h>

#include <functional>
#include <map>
#include <span>
#include <vector>

#include "lockstep/model.h"
#include "trainers/optim/update_rule.h"
#include "trainers/sync/flat_layout.h"

namespace lockstep::trainers {

// Whether a parameter whose gradient is zero can change.
bool HasInertia(const Config& config);

// The update rule that the settings name, with clipping and loss scaling, as one pass over flat tensors. All its state
// is on the device, and no call waits for that.
class Optimizer {
 public:
  // Moves the parameters into flat memory. `layout` and `gradients` outlive it. `may_skip` says whether a step may
  // leave parameters unused. With `owns`, it updates and keeps state for those parameters alone.
  Optimizer(const FlatLayout& layout, const Flat& gradients, const Config& config, bool may_skip = false,
            const std::function<bool(const at::Tensor&)>& owns = {});

  void SetLearningRate(double learning_rate);
  // With loss scaling, gradients that overflowed change nothing but the scale. Ranks agree on that with no message,
  // since their gradients are the same. With `may_skip`, parameters that are flagged `unused` and their state stay as
  // they are, as in PyTorch.
  void Step(std::span<const uint8_t> unused = {});

  // What the loss is to be multiplied by. Undefined without loss scaling.
  const at::Tensor& loss_scale() const { return loss_scale_; }
  const Flat& weights() const { return weights_; }
  // The same state twice: in few tensors, and shaped and named after the parameters.
  std::vector<at::Tensor> FlatState() const;
  std::vector<models::NamedTensor> NamedState() const;
  // What is no parameter's, and the same on all ranks. NamedState has it too.
  std::vector<models::NamedTensor> Counters() const;

 private:
  // An update for each dtype, of flat tensors or of parameters' parts of them.
  std::vector<Update> Divide(std::span<const uint8_t> unused) const;
  void CountSkipped(std::span<const uint8_t> unused);
  at::Tensor ClippingDivisor() const;

  const FlatLayout& layout_;
  const Flat& gradients_;
  Config config_;
  const UpdateRule& rule_;
  Flat weights_;
  std::map<int, Extent> own_;  // The parameters that it updates, and where the moments of each lie.
  std::vector<Flat> moments_;
  std::vector<at::Tensor> gradient_views_;
  double learning_rate_value_ = 0;
  at::Tensor learning_rate_, steps_, loss_scale_, steps_since_overflow_, overflowed_;
  at::Tensor skipped_steps_;  // For each parameter, as AdamW corrects its bias by the steps that it took.
};

}  // namespace lockstep::trainers

#endif  // TRAINERS_OPTIM_OPTIMIZER_H_
