#include "trainers/loop.h"

#include <ATen/ops/stack.h>

#include <algorithm>
#include <chrono>
#include <cmath>

#include "base/status.h"
#include "trainers/checkpoint/trainer_state.h"
#include "trainers/packing.h"

namespace lockstep::trainers {
namespace {

using Clock = std::chrono::steady_clock;

// Reading a loss makes a GPU's host wait, and sharing it costs a round trip. So steps run in bursts of about this long,
// and ranks settle losses and signals in between.
constexpr double kBurstSeconds = 0.2;

class Loop {
 public:
  Loop(Trainer& trainer, comm::Job& job, const Progress& start, const LoopOptions& options, Observer& observer)
      : trainer_(trainer),
        plan_(trainer.options().plan),
        job_(job),
        options_(options),
        observer_(observer),
        progress_(start) {}

  absl::StatusOr<int> Run() {
    while (progress_.epochs_done < options_.epochs && signal_ == 0) {
      const Clock::time_point start = Clock::now();
      trainer_.BeginEpoch(progress_.epochs_done);
      progress_.seconds += SecondsSince(start);
      while (progress_.epoch_steps < plan_.steps() && signal_ == 0) {
        RETURN_IF_ERROR(RunBurst());
        const bool due = options_.checkpoint_every > 0 && progress_.steps_done % options_.checkpoint_every == 0;
        // The epoch's own checkpoint follows its last step, unless a signal leaves no time for the evaluation.
        if (signal_ != 0 || (due && progress_.epoch_steps < plan_.steps())) RETURN_IF_ERROR(SaveCheckpoint());
      }
      if (signal_ == 0) RETURN_IF_ERROR(EndEpoch());
    }
    return signal_;
  }

 private:
  // What each rank tells the others after a burst, before its losses.
  enum Field { kSignal, kNextBurst, kFields };

  static double SecondsSince(Clock::time_point start) {
    return std::chrono::duration<double>(Clock::now() - start).count();
  }

  absl::Status RunBurst() {
    const Clock::time_point start = Clock::now();
    int64_t steps = std::min(burst_, plan_.steps() - progress_.epoch_steps);
    if (const int64_t every = options_.checkpoint_every; every > 0)
      steps = std::min(steps, every - progress_.steps_done % every);
    std::vector<at::Tensor> losses;
    for (int64_t i = 0; i < steps; ++i) {
      ASSIGN_OR_RETURN(const std::vector<at::Tensor> step_losses, trainer_.Step(progress_.epoch_steps + i));
      losses.insert(losses.end(), step_losses.begin(), step_losses.end());
    }
    const at::Tensor values = at::stack(losses).cpu();
    std::vector<double> own(kFields);
    own[kSignal] = options_.stop_signal();
    own[kNextBurst] = std::clamp(std::floor(kBurstSeconds * steps / SecondsSince(start)), 1.0, 4.0 * burst_);
    own.insert(own.end(), values.const_data_ptr<float>(), values.const_data_ptr<float>() + values.numel());

    ASSIGN_OR_RETURN(const std::vector<std::string> packed, job_.AllGather(Pack(own)));
    std::vector<std::vector<double>> by_rank;
    for (const std::string& bytes : packed) {
      by_rank.push_back(Unpack(bytes));
      signal_ = std::max<int>(signal_, by_rank.back()[kSignal]);
    }
    burst_ = by_rank[0][kNextBurst];
    progress_.seconds += SecondsSince(start);
    progress_.wait_seconds += trainer_.TakeWaitSeconds();
    return RecordSteps(steps, by_rank);
  }

  // Adds the losses in replica order, whichever rank had them.
  absl::Status RecordSteps(int64_t steps, const std::vector<std::vector<double>>& by_rank) {
    std::vector<size_t> cursors(by_rank.size(), kFields);
    std::vector<double> losses;
    while (std::ssize(losses) < steps && (losses.empty() || std::isfinite(losses.back()))) {
      const std::vector<BatchRange> batches = plan_.BatchesOf(progress_.epoch_steps);
      double sum = 0;
      int64_t samples = 0;
      for (int rank = 0; rank < job_.size(); ++rank) {
        const int replicas = ReplicasOfRank(rank, job_.size(), trainer_.options().sync.replicas).size();
        for (size_t i = 0; i < replicas * batches.size(); ++i) {
          const int64_t count = batches[i % batches.size()].count;
          sum += by_rank[rank][cursors[rank]++] * count;
          samples += count;
        }
      }
      losses.push_back(sum / samples);
      progress_.loss_sum += sum;
      progress_.samples += samples;
      ++progress_.epoch_steps;
      ++progress_.steps_done;
    }
    if (job_.rank() == 0) RETURN_IF_ERROR(observer_.OnSteps(progress_, losses));
    if (std::isfinite(losses.back())) return absl::OkStatus();
    return job_.Agree(Diverged(std::isnan(losses.back()) ? "the loss became NaN at" : "the loss became infinite at"));
  }

  absl::Status Diverged(std::string_view what) const {
    return absl::OutOfRangeError(absl::StrCat(what, " step ", progress_.steps_done, " (epoch ",
                                              progress_.epochs_done + 1, ", step ", progress_.epoch_steps,
                                              ").\nLower --lr, or try --warmup-epochs or --clip-norm."));
  }

  // No loss follows the last step to show what it did.
  absl::Status CheckWeights() {
    RETURN_IF_ERROR(job_.Agree(CheckForDrift(trainer_.weights(), job_)));
    const absl::Status finite = CheckFinite(trainer_);
    return job_.Agree(finite.ok() ? finite : Diverged(absl::StrCat(finite.message(), " by")));
  }

  absl::Status EndEpoch() {
    std::optional<Score> score;
    RETURN_IF_ERROR(CheckWeights());
    if (options_.evaluate) {
      ASSIGN_OR_RETURN(score, trainer_.Evaluate(job_));
    }
    if (job_.rank() == 0)
      RETURN_IF_ERROR(observer_.OnEpoch(progress_, trainer_.LearningRateAt(plan_.steps() - 1), score));
    progress_ = {.epochs_done = progress_.epochs_done + 1, .steps_done = progress_.steps_done};
    return SaveCheckpoint();
  }

  absl::Status SaveCheckpoint() {
    // Bad weights must not get into a checkpoint. An epoch's end has checked already.
    if (progress_.epoch_steps > 0) RETURN_IF_ERROR(CheckWeights());
    ASSIGN_OR_RETURN(const std::string file, SaveState(trainer_, progress_, job_, options_.run_id));
    // The others wait here, and not in a step that is being timed.
    return job_.Agree(job_.rank() == 0 ? observer_.OnCheckpoint(progress_, file) : absl::OkStatus());
  }

  Trainer& trainer_;
  const EpochPlan& plan_;
  comm::Job& job_;
  const LoopOptions& options_;
  Observer& observer_;
  Progress progress_;
  int64_t burst_ = 1;
  int signal_ = 0;
};

}  // namespace

absl::StatusOr<int> RunLoop(Trainer& trainer, comm::Job& job, const Progress& start, const LoopOptions& options,
                            Observer& observer) {
  return Loop(trainer, job, start, options, observer).Run();
}

}  // namespace lockstep::trainers
