#ifndef TRAINERS_SAFEGUARDS_STEP_CHECK_H_
#define TRAINERS_SAFEGUARDS_STEP_CHECK_H_

#include <optional>

#include "absl/status/statusor.h"
#include "trainers/engine/engine.h"

namespace lockstep::trainers {

// Has some replicas of a pass computed twice, and compares the results. Pass makes these calls on all ranks.
class StepCheck {
 public:
  virtual ~StepCheck() = default;

  // After the engine has begun a pass. If it is to be checked, returns the replicas that this rank tries first.
  virtual absl::StatusOr<std::optional<Replicas>> BeginStep(Position position) = 0;
  virtual void BeginTrial(int replica) = 0;
  // After each trial, and each of this rank's own replicas.
  virtual void Note(int replica) = 0;
  // After the engine has finished the pass. Returns a replica that all ranks are to try, or nothing to go on.
  virtual absl::StatusOr<std::optional<int>> Compare() = 0;
};

}  // namespace lockstep::trainers

#endif  // TRAINERS_SAFEGUARDS_STEP_CHECK_H_
