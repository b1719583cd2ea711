#ifndef TRAINERS_RECORD_CHECKPOINT_FILES_H_
#define TRAINERS_RECORD_CHECKPOINT_FILES_H_

#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "trainers/checkpoint/checkpoint.h"

// A run's checkpoints on disk. The parts that a checkpoint names lie in the folder `checkpoints`. It is written after
// them, so it never exists without them.
namespace lockstep::trainers {

// A part of the first kind is named after its checksum, and serves all checkpoints that have those frozen weights.
inline constexpr char kFrozenPart[] = "frozen-", kChangingPart[] = "state-";

enum class CheckpointKind { kToResumeFrom, kBeforeLastStep };

// A checkpoint that a run folder is ready to take.
struct CheckpointSlot {
  std::filesystem::path run;
  std::string writer;                  // For IsWrittenBy.
  std::set<std::string> stored_parts;  // Those that need not be written again.
  // Writes the checkpoint itself with these tensors, and deletes what is then too old. Any thread may call it.
  std::function<absl::Status(std::vector<models::StoredTensor>)> commit;
};

std::map<int64_t, std::filesystem::path> CheckpointsByStep(const std::filesystem::path& run);
std::filesystem::path PathOfPart(const std::filesystem::path& run, const std::string& part);

// With its parts. An error is kInvalidArgument if a file is damaged, and otherwise as ParseCheckpoint's.
absl::StatusOr<Checkpoint> ReadCheckpointFile(const std::filesystem::path& run, const std::filesystem::path& file);
absl::Status WriteCheckpointFile(const std::filesystem::path& file, const Checkpoint& checkpoint);

// Deletes the parts that no checkpoint names.
void DeleteUnusedParts(const std::filesystem::path& run);

}  // namespace lockstep::trainers

#endif  // TRAINERS_RECORD_CHECKPOINT_FILES_H_
