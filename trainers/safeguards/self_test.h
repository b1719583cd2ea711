#ifndef TRAINERS_SAFEGUARDS_SELF_TEST_H_
#define TRAINERS_SAFEGUARDS_SELF_TEST_H_

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <functional>
#include <optional>
#include <string>

#include "comm/job.h"
#include "trainers/safeguards/step_check.h"

namespace lockstep::trainers {

// Finds out whether a replica's result depends on more than the weights, its batch and its seed. In an early step, each
// rank first computes the last replica of the next rank, so that this replica is computed twice with different
// histories. If the model has buffers of its own, the next step does so with those that the other strategy would give
// it.
class SelfTest final : public StepCheck {
 public:
  // The first step is left out, so that the program has made whatever it makes on first use.
  static constexpr int64_t kHistoryStep = 2, kBuffersStep = 3;

  struct Hooks {
    std::function<void(std::string)> disclaim;      // On the rank that got another result.
    std::function<absl::Status()> tie_to_strategy;  // On all ranks.
    // A sentence that names what the program changes in a replica's turn, or nothing. May be empty.
    std::function<std::string()> suspects;
  };

  // The references outlive it. A rank `repeats_own` last replica where it can't compute another rank's.
  SelfTest(bool repeats_own, Engine& engine, comm::Job& job, Hooks hooks)
      : shift_(repeats_own ? 0 : 1), engine_(engine), job_(job), hooks_(std::move(hooks)) {}

  // For a run that has no promise left to test. One rank's call is enough.
  void Skip() { skipped_ = true; }

  absl::StatusOr<std::optional<Replicas>> BeginStep(Position position) override;
  void BeginTrial(int replica) override { engine_.BeginTrial(replica, trial_buffers_.unsqueeze(0)); }
  void Note(int replica) override;
  absl::StatusOr<std::optional<int>> Compare() override;

 private:
  int NextRank(int rank) const { return (rank + shift_) % job_.size(); }
  at::Tensor BuffersOfOtherStrategy(const at::Tensor& rows) const;
  std::string Finding() const;

  const int shift_;
  Engine& engine_;
  comm::Job& job_;
  const Hooks hooks_;
  bool skipped_ = false;

  int64_t step_ = 0;
  int replica_ = 0;
  at::Tensor trial_buffers_;
  bool has_other_buffers_ = false;
  std::optional<uint32_t> tried_;
  uint32_t own_ = 0;  // Of this rank's last replica.

  // What the last tested pass left in the tried replica's buffers, and in this process's first.
  struct {
    int replica = -1;
    at::Tensor own, shared;
  } left_;
};

}  // namespace lockstep::trainers

#endif  // TRAINERS_SAFEGUARDS_SELF_TEST_H_
