#ifndef TRAINERS_SESSION_SESSION_H_
#define TRAINERS_SESSION_SESSION_H_

#include <chrono>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>

#include "absl/status/status.h"
#include "base/stop_signals.h"
#include "trainers/session/loop.h"
#include "trainers/session/origin.h"

namespace lockstep::trainers {

// A run from its start or resume to its end, for `lockstep train` and for Run alike. All ranks make the same calls.
//
//   RETURN_IF_ERROR(session.Begin(config, engine, start, options));
//   ... the steps, through session.loop() ...
//   RETURN_IF_ERROR(session.loop().Conclude(weights, figures));
class Session {
 public:
  struct Start {
    std::filesystem::path out;  // Of a new run. If it is empty, a name is made up.
    bool quiet = false;
    bool restarted = false;  // Whether a launcher has resumed the run by itself.
    std::chrono::system_clock::time_point since;
    // Where a framework leads the run and has restored all state itself. Stop signals are then left to it.
    std::optional<Progress> restored;
  };

  // `group` outlives it.
  explicit Session(Group& group) : group_(group) {}

  // Fill these in before Begin: what the run goes on from, and what its folder is to say of it.
  Origin& origin() { return origin_; }
  Summary& summary() { return summary_; }
  // Gives all ranks the origin's state, begins to catch stop signals, and opens the record. The references outlive it.
  absl::Status Begin(const Config& config, Engine& engine, const Start& start, LoopOptions options);
  bool begun() const { return loop_.has_value(); }
  Loop& loop() { return *loop_; }

  // As in Loop, but also before Begin.
  void Disclaim(const std::string& why);
  // As in Recorder, on rank 0. A replay records nothing.
  absl::Status AddUnreproduced(std::string what) {
    return proof_ ? proof_->recorder().AddUnreproduced(std::move(what)) : absl::OkStatus();
  }

  // Steps that don't count. A finished run takes its last step again, to show that the program is the same. A run that
  // stops begins the next one, for the next start to compare its own with.
  enum class Rehearsal { kNone, kLastStep, kNextStep };
  Rehearsal rehearsal() const { return rehearsal_; }
  // Puts the run back after its last step. `loss` is nothing if the program did not take that step.
  absl::Status EndLastStep(std::optional<double> loss);
  // After Loop::Conclude of a run that a signal has stopped. Returns whether the next step is to be rehearsed.
  absl::StatusOr<bool> BeginNextStep();
  absl::Status EndNextStep(double loss, double learning_rate);
  // After the first pass that counts.
  absl::Status CheckLearningRate(double rate) { return proof_ ? proof_->CheckLearningRate(rate) : absl::OkStatus(); }

  // Stop signals take their usual course again once the result is destroyed.
  std::unique_ptr<StopSignals> TakeSignals() { return std::move(signals_); }
  // Each of these ends the record, and unlocks the folder.
  absl::Status Abandon();
  void Fail(const absl::Status& error);
  void Close();

 private:
  Journal* journal() const { return origin_.replay ? static_cast<Journal*>(origin_.replay.get()) : proof_.get(); }
  absl::Status OpenRecord(const Start& start, const Progress& progress, int64_t steps_per_epoch);

  Group& group_;
  Origin origin_;
  Summary summary_;
  std::string early_disclaimer_;
  const Config* config_ = nullptr;
  Engine* engine_ = nullptr;
  StateRestorer restore_other_state_;
  std::unique_ptr<StopSignals> signals_;
  std::unique_ptr<ResumeProof> proof_;  // Rank 0's, unless the run is a replay.
  std::optional<Loop> loop_;

  Rehearsal rehearsal_ = Rehearsal::kNone;
  std::optional<Checkpoint> after_last_step_;  // Rank 0's, while that step is rehearsed.
  at::Tensor buffers_before_next_step_;
};

}  // namespace lockstep::trainers

#endif  // TRAINERS_SESSION_SESSION_H_
