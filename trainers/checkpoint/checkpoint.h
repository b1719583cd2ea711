#ifndef TRAINERS_CHECKPOINT_CHECKPOINT_H_
#define TRAINERS_CHECKPOINT_CHECKPOINT_H_

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "base/blob.h"
#include "models/io/safetensors.h"

// A checkpoint is a safetensors file whose metadata holds a format version, the run's id and progress, and a checksum.
namespace lockstep::trainers {

// Where a run stands between two steps.
struct Progress {
  int64_t epochs_done = 0;
  int64_t steps_done = 0;  // In all epochs.
  // Of the epoch under way:
  int64_t epoch_steps = 0;
  int64_t samples = 0;
  double loss_sum = 0;    // Of the losses times their weights.
  double weight_sum = 0;  // The samples, unless a program weighs its losses.
  double seconds = 0;
  double wait_seconds = 0;

  bool operator==(const Progress&) const = default;
};

void ForEachFieldOfProgress(auto& progress, auto visit) {
  visit("epochs_done", progress.epochs_done);
  visit("steps_done", progress.steps_done);
  visit("epoch_steps", progress.epoch_steps);
  visit("samples", progress.samples);
  visit("loss_sum", progress.loss_sum);
  visit("weight_sum", progress.weight_sum);
  visit("seconds", progress.seconds);
  visit("wait_seconds", progress.wait_seconds);
}

struct Checkpoint {
  Progress progress;
  std::vector<models::StoredTensor> tensors;
  std::string run_id;  // Of the run that wrote it, if that has one.
  // From format 2 on, other files of this format may hold more of its tensors. It is then their manifest.
  std::vector<std::string> parts;
  std::vector<Blob> files;  // What the tensors point into, if it was read.

  void Evict(std::string_view part) const;
};

// What the file holds. It points into the same tensors' bytes.
models::Safetensors ContentOf(const Checkpoint& checkpoint);
inline std::string Serialize(const Checkpoint& checkpoint) { return models::Serialize(ContentOf(checkpoint)); }

// Tells checkpoints of different content apart.
std::string ChecksumOf(const Checkpoint& checkpoint);
// Checkpoint::parts of a file, without a look at its tensors.
std::vector<std::string> PartsIn(std::string_view file);

// The result points into `file`. An error completes the sentence "FILE ...". It is kUnimplemented if the file is of a
// later format, and so not known to be damaged.
absl::StatusOr<Checkpoint> ParseCheckpoint(const Blob& file);

}  // namespace lockstep::trainers

#endif  // TRAINERS_CHECKPOINT_CHECKPOINT_H_
