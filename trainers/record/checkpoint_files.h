#ifndef TRAINERS_RECORD_CHECKPOINT_FILES_H_
#define TRAINERS_RECORD_CHECKPOINT_FILES_H_

#include <cstdint>
#include <filesystem>
#include <map>
#include <string>

#include "absl/status/statusor.h"
#include "trainers/checkpoint/checkpoint.h"

// A run's checkpoints on disk. Frozen weights of a mebibyte or more stand once, in
// checkpoints/frozen-CHECKSUM.safetensors.
namespace lockstep::trainers {

std::map<int64_t, std::filesystem::path> CheckpointsByStep(const std::filesystem::path& run);

// With its frozen weights. An error is kInvalidArgument if a file is damaged, and otherwise as ParseCheckpoint's.
absl::StatusOr<Checkpoint> ReadCheckpointFile(const std::filesystem::path& run, const std::filesystem::path& file);

// `sound_frozen_name` is that of the frozen weights which this process has last read or written.
absl::Status WriteCheckpointFile(const std::filesystem::path& run, const std::filesystem::path& file,
                                 Checkpoint checkpoint, std::string& sound_frozen_name);

// Deletes the frozen weights that no checkpoint refers to.
void DeleteUnusedFrozenWeights(const std::filesystem::path& run);

}  // namespace lockstep::trainers

#endif  // TRAINERS_RECORD_CHECKPOINT_FILES_H_
