#ifndef TRAINERS_SAFEGUARDS_RECOVERY_H_
#define TRAINERS_SAFEGUARDS_RECOVERY_H_

#include <ATen/core/Tensor.h>

#include <chrono>
#include <functional>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "trainers/engine/engine.h"
#include "trainers/engine/step_log.h"
#include "trainers/group.h"

namespace lockstep::trainers {

// Carries an elastic run across the loss and arrival of ranks.
//
// A plugin's collective may finish on some ranks and not on others, but a call of the Job can't. So every piece of work
// ends in one, and until then changes nothing that matters: a step's gradients are not applied. All ranks that are left
// are therefore interrupted in the same piece. They regroup and do it again. Weights and optimizer are the same on all
// ranks anyway, and each step ends with rank 0 holding the rest: every replica's buffers and losses.
class Recovery {
 public:
  using Clock = std::chrono::steady_clock;
  struct Hooks {
    // What a newcomer needs. All ranks call `save`, and rank 0's result counts.
    std::function<absl::StatusOr<std::string>()> save;
    std::function<absl::Status(const std::string&)> load;
    // On all ranks, once they can go on. What they did `since` then is lost. Only rank 0 is sure to get all `changes`.
    std::function<absl::Status(const std::vector<comm::Change>& changes, bool admitted, Clock::time_point since)>
        regrouped;
  };

  // The references outlive it.
  Recovery(Engine& engine, Group& group, Hooks hooks) : engine_(engine), group_(group), hooks_(std::move(hooks)) {}

  // The first call, between steps. A newcomer waits here for its place, and returns false if a stop signal comes first.
  absl::StatusOr<bool> Open(int replicas);

  // Runs `work` until it has succeeded on all ranks.
  absl::Status Persist(absl::FunctionRef<absl::Status()> work);
  // Engine::ShareBuffers, for good.
  absl::Status ShareBuffers();
  // Between steps.
  absl::Status Regroup(bool admit);

  void BeginStep();
  // After the engine has finished the step. It moves all ranks' `log` into rank 0's.
  absl::Status CommitStep(StepLog& log);
  // For an error in between. OK means that the step is to be taken again.
  absl::Status RecoverStep(const absl::Status& error) { return Recover(error, step_began_); }

 private:
  absl::Status Recover(absl::Status status, Clock::time_point since);
  absl::Status TryToRegroup(bool admit);
  absl::Status Attach();
  absl::Status SendState();
  absl::Status Commit();
  // As Job::Gather, but values may come padded. It succeeds on all ranks that are left, or on none.
  absl::StatusOr<std::vector<std::string>> GatherOrInterrupt(std::string own);
  void KeepFirstBuffers();

  Engine& engine_;
  Group& group_;
  const Hooks hooks_;
  at::Tensor buffers_;  // As Engine::GatherBuffers gives them, from before the step under way.
  bool in_step_ = false;
  Clock::time_point step_began_;
  bool needs_state_ = false;
  // Of the recovery under way.
  std::vector<comm::Change> changes_;
  bool admitted_ = false;
};

}  // namespace lockstep::trainers

#endif  // TRAINERS_SAFEGUARDS_RECOVERY_H_
