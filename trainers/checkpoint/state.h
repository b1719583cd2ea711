#ifndef TRAINERS_CHECKPOINT_STATE_H_
#define TRAINERS_CHECKPOINT_STATE_H_

#include <span>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "comm/job.h"
#include "trainers/checkpoint/checkpoint.h"
#include "trainers/engine.h"
#include "trainers/group.h"

// Saving, restoring and comparing what the ranks of a run hold.
namespace lockstep::trainers {

std::vector<models::NamedTensor> WithPrefix(std::string_view prefix, std::vector<models::NamedTensor> tensors);

// Calls `write` on rank 0 with a checkpoint's tensors, which last only as long as that call. `other_state` is rank 0's,
// such as its optimizer's. All ranks call it.
absl::Status SaveState(const Engine& engine, std::span<const models::NamedTensor> other_state, comm::Job& job,
                       absl::FunctionRef<absl::Status(std::vector<models::StoredTensor>)> write);

// Gives each rank its part of rank 0's checkpoint `file`, which any number of processes may have saved, and returns
// where the run stands. With an empty `file` that is the start. All ranks call it.
absl::StatusOr<Progress> RestoreState(std::string file, int64_t epochs, Engine& engine, Group& group,
                                      absl::FunctionRef<absl::Status(const Checkpoint&)> restore_other_state);

// Fills each of `tensors` from the checkpoint's tensor of that name.
absl::Status RestoreTensors(const Checkpoint& checkpoint, std::span<const models::NamedTensor> tensors);

// Fails, naming the ranks, if some hold other weights than most do. All ranks call it.
absl::Status CheckForDrift(const Engine& engine, comm::Job& job);

// Fails, naming the tensor, if a trained weight or one of BatchNorm's statistics is NaN or infinite on this rank.
absl::Status CheckFinite(const Engine& engine);

}  // namespace lockstep::trainers

#endif  // TRAINERS_CHECKPOINT_STATE_H_
