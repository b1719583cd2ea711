#ifndef TRAINERS_CHECKPOINT_STATE_H_
#define TRAINERS_CHECKPOINT_STATE_H_

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "comm/job.h"
#include "trainers/checkpoint/checkpoint.h"
#include "trainers/checkpoint/reader.h"
#include "trainers/engine/engine.h"

// Saving, restoring and comparing what the ranks of a run hold.
namespace lockstep::trainers {

std::vector<models::NamedTensor> WithPrefix(std::string_view prefix, std::vector<models::NamedTensor> tensors);

// `other_state`, and the parameters that this rank owns. Without sharding rank 0 has all of them.
std::vector<models::NamedTensor> OwnState(Engine& engine, std::vector<models::NamedTensor> other_state,
                                          const comm::Job& job);

// What this rank stores of a checkpoint: its OwnState, and on rank 0 all replicas' buffers. All ranks call it.
absl::StatusOr<std::vector<models::NamedTensor>> CollectState(Engine& engine,
                                                              std::vector<models::NamedTensor> other_state,
                                                              comm::Job& job);

using StateRestorer = std::function<absl::Status(const CheckpointReader&)>;

bool IsPastTheEnd(const Progress& progress, const Config& config);

// Gives each rank its part of rank 0's checkpoint, which any number of processes may have saved, and returns where the
// run stands. Without a checkpoint that is the start. All ranks call it.
absl::StatusOr<Progress> RestoreState(std::optional<Checkpoint> checkpoint, const Config& config, Engine& engine,
                                      comm::Job& job, const StateRestorer& restore_other_state);

// Of those that this rank holds.
uint32_t ChecksumOfParameters(Engine& engine);

// Fails, naming the ranks, if some hold other weights than most do. All ranks call it.
absl::Status CheckForDrift(Engine& engine, comm::Job& job);

// Fails, naming the tensor, if a trained weight or one of BatchNorm's statistics is NaN or infinite on this rank.
absl::Status CheckFinite(Engine& engine);

}  // namespace lockstep::trainers

#endif  // TRAINERS_CHECKPOINT_STATE_H_
