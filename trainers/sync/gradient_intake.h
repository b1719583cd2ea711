#ifndef TRAINERS_SYNC_GRADIENT_INTAKE_H_
#define TRAINERS_SYNC_GRADIENT_INTAKE_H_

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <utility>
#include <vector>

#include "trainers/sync/flat_layout.h"

namespace lockstep::trainers {

// Takes each gradient from autograd as it is finished. A derived class says where it goes.
class GradientIntake {
 public:
  // Hooks itself into the parameters until it is destroyed. `layout` outlives it.
  explicit GradientIntake(const FlatLayout& layout);
  GradientIntake(const GradientIntake&) = delete;
  virtual ~GradientIntake();

  // As Engine::DiscardIf.
  void DiscardIf(at::Tensor condition) { discard_ = std::move(condition); }
  // In a trial, which comes before or after a step's replicas, a gradient goes nowhere and the current replica stays.
  void set_trial(bool trial) { trial_ = trial; }
  void set_checksummed(bool checksummed) { checksummed_ = checksummed; }
  // Of the last replica's or trial's gradient, if that was checksummed.
  uint32_t checksum() const;
  // Whether any of this process's replicas used the parameter in the last step.
  bool used(int i) const { return used_[i]; }

 protected:
  // Calls Take for each gradient of `loss` times `weight`, on autograd's thread or on this one.
  void Backpropagate(const at::Tensor& loss, const at::Tensor& weight);
  // Memory for a layer to write a parameter's gradient into, or an undefined tensor.
  virtual at::Tensor Lend(int /*i*/) { return {}; }
  // Whether the current replica's gradient of a parameter has left, so that nothing can be added to it.
  virtual bool IsSent(int i) const = 0;
  virtual void Take(int i, at::Tensor gradient) = 0;

  const FlatLayout& layout_;
  std::vector<char> used_;
  std::vector<uint32_t> checksums_;  // A derived class notes each under one of the parameters that it covers.
  bool trial_ = false;
  bool checksummed_ = false;

 private:
  class Hook;

  at::Tensor discard_;
  bool running_ = false;
};

}  // namespace lockstep::trainers

#endif  // TRAINERS_SYNC_GRADIENT_INTAKE_H_
