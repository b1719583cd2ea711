#ifndef TRAINERS_LOOP_H_
#define TRAINERS_LOOP_H_

#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string>

#include "absl/status/statusor.h"
#include "comm/job.h"
#include "trainers/checkpoint/checkpoint.h"
#include "trainers/tasks/trainer.h"

namespace lockstep::trainers {

struct LoopOptions {
  int64_t epochs = 1;
  bool evaluate = true;
  int64_t checkpoint_every = 0;  // Steps. Each epoch ends in a checkpoint anyway.
  // The number of a signal that asks this rank to stop, or 0.
  std::function<int()> stop_signal = [] { return 0; };
  std::string run_id;  // For the checkpoints.
};

// Hears of a run's results, on rank 0 only.
class Observer {
 public:
  virtual ~Observer() = default;
  // The losses of the steps up to `progress`, a few times a second.
  virtual absl::Status OnSteps(const Progress& progress, std::span<const double> losses) = 0;
  // `progress` holds the finished epoch's sums, and does not yet count it as done.
  virtual absl::Status OnEpoch(const Progress& progress, double learning_rate, const std::optional<Score>& score) = 0;
  virtual absl::Status OnCheckpoint(const Progress& progress, std::string_view file) = 0;
};

// Trains from `start` to the end, or until a signal to any rank stops all at one step, after a checkpoint. Returns that
// signal, or 0. Losses or weights that are not finite, and weights that have drifted, give the same error on all ranks.
absl::StatusOr<int> RunLoop(Trainer& trainer, comm::Job& job, const Progress& start, const LoopOptions& options,
                            Observer& observer);

}  // namespace lockstep::trainers

#endif  // TRAINERS_LOOP_H_
