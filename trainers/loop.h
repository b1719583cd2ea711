#ifndef TRAINERS_LOOP_H_
#define TRAINERS_LOOP_H_

#include <chrono>
#include <cstdint>
#include <functional>
#include <set>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "trainers/checkpoint/checkpoint.h"
#include "trainers/engine.h"
#include "trainers/group.h"
#include "trainers/optim/schedule.h"
#include "trainers/record/journal.h"
#include "trainers/step_log.h"

namespace lockstep::trainers {

struct LoopOptions {
  EpochPlan plan;
  // What a checkpoint holds besides the model. Only rank 0 is asked.
  std::function<std::vector<models::NamedTensor>()> other_state;
  // Of an epoch's last step, once that is over.
  std::function<double(Position)> learning_rate;
  // Runs on all ranks after each epoch. May be empty.
  std::function<absl::StatusOr<Figures>()> evaluate;
  // What to try when training diverges.
  std::string advice;
  // In a replay: the steps after which it checkpoints, in place of `checkpoint_every`. Empty otherwise.
  std::set<int64_t> replay_stops;
};

// For LoopOptions::replay_stops: rank 0's `stops`, on all ranks.
absl::StatusOr<std::set<int64_t>> ShareStops(const std::set<int64_t>& stops, comm::Job& job);

// All that happens between a run's steps: logs, checks, checkpoints and stop signals. All ranks make the same calls.
//
//   while (true) {
//     ASSIGN_OR_RETURN(const bool more, loop.Next());
//     if (!more) break;
//     TakeAStep(loop.position(), loop.log());
//   }
class Loop {
 public:
  // The references outlive it. `journal` is null except on rank 0.
  Loop(const Config& config, Engine& engine, Group& group, Journal* journal, const Progress& start,
       LoopOptions options);

  // Ends the step under way, and says whether another follows. A stop signal to any rank ends the loop on all at one
  // step, after a checkpoint. Losses or weights that are not finite or have drifted give the same error on all ranks.
  absl::StatusOr<bool> Next();
  // In place of Next: ends the step under way, or drops it if it was not taken, and logs its epoch as far as it got.
  // It writes no checkpoint.
  absl::Status EndEarly(bool step_taken);

  // Of the step under way.
  Position position() const { return {progress_.epochs_done, progress_.epoch_steps + std::ssize(burst_) - 1}; }
  int64_t steps_done() const { return progress_.steps_done + std::ssize(burst_) - 1; }
  StepLog& log() { return burst_.back(); }
  // Takes the time since `start` out of the training time.
  void Exclude(std::chrono::steady_clock::time_point start) { burst_start_ += Clock::now() - start; }

  // The one that ended the loop, or 0.
  int signal() const { return signal_; }
  // Whether it has ended because a replay has seen enough.
  bool settled() const { return settled_; }

 private:
  using Clock = std::chrono::steady_clock;

  bool CheckpointIsDue(int64_t steps_done) const;
  absl::Status EndBurst();
  absl::Status AskIfSettled();
  absl::Status RecordEpoch();
  absl::Status CheckWeights();
  absl::Status SaveCheckpoint();
  absl::Status Diverged(std::string_view what) const;

  const Config& config_;
  Engine& engine_;
  Group& group_;
  Journal* journal_;
  LoopOptions options_;
  Progress progress_;  // Before the burst.
  // Reading a loss makes a GPU's host wait, and sharing it costs a round trip. So steps run in bursts, and ranks settle
  // losses and signals in between.
  std::vector<StepLog> burst_;
  int64_t burst_length_ = 1;
  Clock::time_point burst_start_;
  Figures last_figures_;
  int signal_ = 0;
  bool settled_ = false;
};

}  // namespace lockstep::trainers

#endif  // TRAINERS_LOOP_H_
