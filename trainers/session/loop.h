#ifndef TRAINERS_SESSION_LOOP_H_
#define TRAINERS_SESSION_LOOP_H_

#include <chrono>
#include <cstdint>
#include <functional>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "models/io/weights.h"
#include "trainers/checkpoint/state.h"
#include "trainers/engine/engine.h"
#include "trainers/engine/pass.h"
#include "trainers/engine/step_log.h"
#include "trainers/group.h"
#include "trainers/optim/schedule.h"
#include "trainers/record/journal.h"
#include "trainers/safeguards/audit.h"
#include "trainers/safeguards/recovery.h"
#include "trainers/safeguards/self_test.h"
#include "trainers/session/checkpoint_saver.h"

namespace lockstep::trainers {

struct LoopOptions {
  EpochPlan plan;
  // What this rank stores of a checkpoint besides the model. Rank 0 stores what all ranks have alike. If this is
  // empty, a framework keeps the checkpoints and ends the run.
  std::function<std::vector<models::NamedTensor>()> other_state;
  // Of an epoch's last step, once that is over.
  std::function<double(Position)> learning_rate;
  // Runs on all ranks after each epoch. May be empty.
  std::function<absl::StatusOr<Figures>()> evaluate;
  // What to try when training diverges.
  std::string advice;
  // Gives a newcomer what `other_state` gave.
  StateRestorer restore_other_state;
  bool tests_itself = false;
  bool has_only_own_batches = false;      // Whether a rank can't read those of other ranks' replicas.
  std::function<std::string()> suspects;  // As in SelfTest::Hooks.
  // Whether to leave a later start a step to compare its own with: one is logged right after each checkpoint, and the
  // state before the run's last step is saved.
  bool leaves_evidence = false;
};

// All that happens between a run's steps: logs, checks, checkpoints, stop signals, and ranks that come and go. All
// ranks make the same calls.
//
//   while (true) {
//     ASSIGN_OR_RETURN(const bool more, loop.Next());
//     if (!more) break;
//     TakeAStep(loop.position(), loop.log(), loop.safeguards());
//   }
class Loop {
 public:
  // The references outlive it. `journal` is null except on rank 0.
  Loop(const Config& config, Engine& engine, Group& group, Journal* journal, const Progress& start,
       LoopOptions options);

  // Ends the step under way, and says whether another follows. A stop signal to any rank ends the loop on all at one
  // step, after a checkpoint. Losses or weights that are not finite or have drifted give the same error on all ranks.
  // In an elastic run, a signal to a rank other than 0 ends only its own loop, and it is then out of the job.
  absl::StatusOr<bool> Next();
  // Under an open plan, each step says how many samples all its replicas have, and one that it is its epoch's last.
  void CountSamples(int64_t samples) { burst_samples_ += rehearsing_ ? 0 : samples; }
  void EndEpochHere() { epoch_ends_ |= !rehearsing_; }
  // Ends the step under way ahead of Next, so that progress() and the logs have it.
  absl::Status Settle();
  // In place of Next: ends the step under way, or drops it if it was not taken, and logs its epoch as far as it got.
  // It writes no checkpoint.
  absl::Status EndEarly(bool step_taken);
  // After the loop: has rank 0 tell the journal how the run ended. `weights` is called only for a run that is finished.
  absl::Status Conclude(absl::FunctionRef<models::WeightStream()> weights, const Figures& figures);
  // Returns once the last checkpoint counts. Conclude does this too.
  absl::Status AwaitCheckpoint() {
    return Persist([this] { return saver_.Wait(); });
  }
  // Before the journal goes, on any rank alone.
  void GiveUpCheckpoint() { saver_.GiveUp(); }

  // Before the first Next or after the last: begins the step that would come next, but it counts for nothing.
  void BeginRehearsal();
  // The run then stands at `progress`.
  void EndRehearsal(const Progress& progress);

  // For all other work between the ranks, outside a Pass. An elastic run may do it again, with other ranks.
  absl::Status Persist(absl::FunctionRef<absl::Status()> work) {
    return recovery() ? recovery()->Persist(work) : work();
  }
  absl::Status ShareBuffers() { return recovery() ? recovery()->ShareBuffers() : engine_.ShareBuffers(); }
  Safeguards safeguards();

  // Of the step under way.
  Position position() const {
    return {
        .epoch = progress_.epochs_done, .step = progress_.epoch_steps + std::ssize(burst_) - 1, .index = steps_done()};
  }
  int64_t steps_done() const { return progress_.steps_done + std::ssize(burst_) - 1; }
  StepLog& log() { return burst_.back(); }
  // What all ranks have logged in it so far.
  absl::StatusOr<StepTotals> TotalsOfStep();
  // Takes the time since `start` out of the training time.
  void Exclude(std::chrono::steady_clock::time_point start);

  // Has the run say, within a step or a fraction of a second, that it does not promise the same bits. Any rank may call
  // it alone. `why` is whole sentences.
  void Disclaim(std::string why);
  void SkipSelfTest();

  const Progress& progress() const { return progress_; }
  bool HasTakenAllSteps() const;
  // The one that ended the loop, or 0.
  int signal() const { return signal_; }
  bool replaying() const { return !replay_stops_.empty(); }
  // Whether it has ended because a replay has seen enough.
  bool settled() const { return settled_; }

 private:
  using Clock = std::chrono::steady_clock;

  Recovery* recovery() { return recovery_ && begun_ ? &*recovery_ : nullptr; }
  absl::Status Begin();
  bool led_by_framework() const { return !options_.other_state; }
  bool EpochEndsAfter(int64_t steps) const;
  bool BurstIsOver() const;
  absl::Status SettleBurst();
  void ForeseeFirstCheckpoint();
  bool Ended() const;
  bool CheckpointIsDue(int64_t steps_done) const;
  absl::Status EndBurst();
  absl::Status AskIfSettled();
  absl::Status RecordEpoch();
  absl::Status CheckKernelsHadRoom();
  absl::Status CheckWeights();
  absl::Status CheckAndSave();
  absl::Status SaveCheckpoint();
  bool IsBeforeLastStep(int64_t steps_done) const;
  absl::Status Save(CheckpointKind kind);
  absl::Status ShowToReplay(const std::vector<models::NamedTensor>& own);
  absl::Status Diverged(std::string_view what) const;

  absl::StatusOr<std::string> SaveForNewcomers();
  absl::Status LoadAsNewcomer(const std::string& state);
  absl::Status Regrouped(const std::vector<comm::Change>& changes, bool admitted, Clock::time_point since);
  [[noreturn]] void Expel(const absl::Status& finding);

  const Config& config_;
  Engine& engine_;
  Group& group_;
  Journal* journal_;
  LoopOptions options_;
  const int64_t length_ = led_by_framework() ? kUnknownSteps : LengthInSteps(config_, options_.plan.steps());
  CheckpointSaver saver_;
  bool saver_is_told_ = false;  // Of a checkpoint.
  std::optional<Recovery> recovery_;
  std::optional<Audit> audit_;
  std::optional<SelfTest> self_test_;
  bool begun_ = false;
  bool rehearsing_ = false;
  bool roll_call_due_ = false;
  std::set<int64_t> replay_stops_;  // The steps after which a replay checkpoints, in place of `checkpoint_every`.
  Progress progress_;               // Before the burst.
  int64_t steps_saved_ = progress_.steps_done;
  // Reading a loss makes a GPU's host wait, and sharing it costs a round trip. So steps run in bursts, and ranks settle
  // losses and signals in between.
  std::vector<StepLog> burst_;
  int64_t burst_length_ = 1;
  int64_t burst_samples_ = 0;
  bool epoch_ends_ = false;
  bool burst_has_begun_ = false;  // Whether its time counts from a call of Settle.
  Clock::time_point burst_start_, excluded_until_;
  Figures last_figures_;
  std::string disclaimer_;  // One that rank 0 has not been told yet.
  int64_t failed_allocations_;
  int signal_ = 0;
  bool settled_ = false;
};

}  // namespace lockstep::trainers

#endif  // TRAINERS_SESSION_LOOP_H_
