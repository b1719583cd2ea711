#ifndef TRAINERS_CHECKPOINT_TRAINER_STATE_H_
#define TRAINERS_CHECKPOINT_TRAINER_STATE_H_

#include <string>

#include "absl/status/statusor.h"
#include "comm/job.h"
#include "trainers/checkpoint/checkpoint.h"
#include "trainers/tasks/trainer.h"

// Saving, restoring and comparing what the ranks of a run hold. All ranks call each.
namespace lockstep::trainers {

// A checkpoint's bytes on rank 0, and nothing on the others.
absl::StatusOr<std::string> SaveState(const Trainer& trainer, const Progress& progress, comm::Job& job,
                                      const std::string& run_id = "");

// Takes this rank's part of a checkpoint, which any number of processes may have saved.
absl::Status RestoreState(const Checkpoint& checkpoint, Trainer& trainer);

// Fails, naming the ranks, if some hold other weights than most do.
absl::Status CheckForDrift(const Flat& weights, comm::Job& job);

// Fails, naming the tensor, if a trained weight or one of BatchNorm's statistics is NaN or infinite on this rank.
absl::Status CheckFinite(const Trainer& trainer);

}  // namespace lockstep::trainers

#endif  // TRAINERS_CHECKPOINT_TRAINER_STATE_H_
