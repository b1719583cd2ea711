#ifndef TRAINERS_SYNC_ACCUMULATOR_H_
#define TRAINERS_SYNC_ACCUMULATOR_H_

#include <ATen/core/Tensor.h>

#include <functional>
#include <span>
#include <vector>

#include "trainers/sync/flat_layout.h"
#include "trainers/sync/tree.h"

namespace lockstep::trainers {

// Takes each gradient from autograd as it is finished, and adds up this process's replicas as `walk` says. It holds
// one Flat for each level of the walk's stack.
class Accumulator {
 public:
  // Hooks itself into the parameters until it is destroyed. `on_ready` runs once in a step for each parameter, when
  // its partial sums are final, on autograd's thread or on Backward's.
  Accumulator(const FlatLayout& layout, const TreeWalk& walk, bool compress, std::function<void(int)> on_ready);
  Accumulator(const Accumulator&) = delete;
  ~Accumulator();

  // Adds the gradient of `loss` times `weight` to the current replica's. After its last batch the next replica is
  // current. A parameter that a replica never used counts as zeros.
  void Backward(const at::Tensor& loss, const at::Tensor& weight, bool last_batch);

  // Whether the step's last replica used the parameter.
  bool used(int i) const { return used_[i]; }
  std::span<const Flat> partials() const { return std::span(stack_).first(walk_.left.size()); }
  // Where the mean goes. Without compression it is the first partial sum.
  const Flat& mean() const { return mean_; }

 private:
  class Hook;
  enum class Stage : char { kEmpty, kLent, kWritten, kFinal };

  const at::Tensor& Leaf(int i) const { return leaves_[compress_ ? 0 : top_][i]; }
  at::Tensor Lend(int i);
  void Receive(int i);
  void Finalize(int i);

  const FlatLayout& layout_;
  TreeWalk walk_;
  bool compress_;
  std::function<void(int)> on_ready_;
  Flat mean_;
  std::vector<Flat> stack_;
  std::vector<std::vector<at::Tensor>> leaves_;   // By level and parameter: where a replica's gradient is written.
  std::vector<std::vector<at::Tensor>> extents_;  // By level and parameter.
  std::vector<Stage> stages_;
  std::vector<char> used_;
  size_t replica_ = 0;  // Among this process's.
  int top_ = 0;         // The current replica's level.
  bool running_ = false;
  bool last_batch_ = false;
};

}  // namespace lockstep::trainers

#endif  // TRAINERS_SYNC_ACCUMULATOR_H_
