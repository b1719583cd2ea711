#ifndef TRAINERS_ENGINE_PASS_H_
#define TRAINERS_ENGINE_PASS_H_

#include <cstdint>
#include <span>

#include "absl/status/statusor.h"
#include "trainers/engine/engine.h"
#include "trainers/engine/step_log.h"

namespace lockstep::trainers {

class Audit;
class Recovery;
class SelfTest;
class StepCheck;

// Any may be null.
struct Safeguards {
  Recovery* recovery = nullptr;
  Audit* audit = nullptr;
  SelfTest* self_test = nullptr;
};

// Leads the engine through one step, and says which replica its caller is to compute next:
//
//   while (true) {
//     ASSIGN_OR_RETURN(const bool more, pass.Next());
//     if (!more) break;
//     engine.Backward(LossOf(pass.replica()), {}, /*last_batch=*/true);
//   }
//
// Those are this process's own in turn. In an audit or a self-test others come first, and when ranks are lost it starts
// over.
class Pass {
 public:
  // The references outlive it. `log` loses whatever is added for a replica that doesn't count.
  Pass(Engine& engine, Position position, StepLog& log, Safeguards safeguards, StepGraph* recording = nullptr)
      : engine_(engine), position_(position), log_(log), safeguards_(safeguards), recording_(recording) {}

  // Returns false when the step is finished. `votes` are for Engine::FinishStep.
  absl::StatusOr<bool> Next(std::span<uint8_t> votes = {});

  int replica() const { return turns_[turn_]; }  // Among all.
  bool counts() const { return stage_ == Stage::kOwn; }

 private:
  enum class Stage { kNew, kRepeating, kOwn, kArbitrating };

  absl::StatusOr<bool> Advance(std::span<uint8_t> votes);
  absl::Status Begin();
  void BeginOwn();

  Engine& engine_;
  const Position position_;
  StepLog& log_;
  const size_t earlier_figures_ = log_.figures.size();
  const Safeguards safeguards_;
  StepGraph* const recording_;
  Stage stage_ = Stage::kNew;
  Replicas turns_;  // Of the stage.
  int turn_ = 0;
  StepCheck* check_ = nullptr;  // The one that is under way.
};

}  // namespace lockstep::trainers

#endif  // TRAINERS_ENGINE_PASS_H_
