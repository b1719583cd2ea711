#ifndef TRAINERS_SYNC_ACCUMULATOR_H_
#define TRAINERS_SYNC_ACCUMULATOR_H_

#include <ATen/core/Tensor.h>

#include <functional>
#include <span>
#include <utility>
#include <vector>

#include "trainers/sync/gradient_intake.h"
#include "trainers/sync/tree.h"

namespace lockstep::trainers {

// Adds up this process's replicas as `walk` says. It holds one Flat for each level of the walk's stack.
class Accumulator final : public GradientIntake {
 public:
  // `on_ready` runs once in a step for each parameter, when
  // its partial sums are final, on autograd's thread or on Backward's. Gradients wait for the rest of their bucket of
  // `bucket_bytes`, so that a GPU takes a few launches for each bucket, and not for each parameter. `mean`, unless
  // it is empty, is the memory to use for that.
  Accumulator(const FlatLayout& layout, const TreeWalk& walk, bool compress, std::function<void(int)> on_ready,
              int64_t bucket_bytes = 0, Flat mean = {});

  // Adds the gradient of `loss` times `weight` to the current replica's. After its last batch the next replica is
  // current. A parameter that a replica never used counts as zeros.
  void Backward(const at::Tensor& loss, const at::Tensor& weight, bool last_batch);

  std::span<const Flat> partials() const { return std::span(stack_).first(walk_.left.size()); }
  // Where the mean goes. Without compression it is the first partial sum.
  const Flat& mean() const { return mean_; }

 private:
  // A claimed leaf has been lent to a layer, or has a gradient waiting for it.
  enum class Stage : char { kEmpty, kClaimed, kWritten, kFinal };

  // A bucket, and the gradients that wait to go into it.
  struct Intake {
    Bucket bucket;
    std::vector<at::Tensor> levels;  // Its part of each level of the stack.
    std::vector<std::pair<int, at::Tensor>> waiting;
  };

  const at::Tensor& Leaf(int i) const { return leaves_[compress_ ? 0 : top_][i]; }
  at::Tensor Lend(int i) override;
  bool IsSent(int i) const override { return stages_[i] == Stage::kFinal; }
  void Take(int i, at::Tensor gradient) override;
  void Store(Intake& intake);
  void Finalize(Intake& intake);

  TreeWalk walk_;
  bool compress_;
  std::function<void(int)> on_ready_;
  Flat mean_;
  std::vector<Flat> stack_;
  std::vector<std::vector<at::Tensor>> leaves_;  // By level and parameter: where a replica's gradient is written.
  std::vector<Intake> intakes_;
  std::vector<int> intake_of_;
  std::vector<Stage> stages_;
  std::vector<char> received_;  // In the backward pass under way.
  size_t replica_ = 0;          // Among this process's.
  int top_ = 0;                 // The current replica's level.
  // Under reentrant checkpoints, a parameter may get several gradients in one backward pass. So buckets are final only
  // at its end, until a whole pass has shown that none does.
  bool patient_ = true;
  bool got_several_ = false;
  std::vector<int> filled_;  // The intakes that wait for that end, in the order in which they filled up.
  bool last_batch_ = false;
};

}  // namespace lockstep::trainers

#endif  // TRAINERS_SYNC_ACCUMULATOR_H_
