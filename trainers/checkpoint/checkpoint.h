#ifndef TRAINERS_CHECKPOINT_CHECKPOINT_H_
#define TRAINERS_CHECKPOINT_CHECKPOINT_H_

#include <cstdint>
#include <string>
#include <string_view>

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

struct Checkpoint {
  Progress progress;
  std::vector<models::StoredTensor> tensors;
  std::string run_id;  // Of the run that wrote it, if that has one.
  Blob file;           // What the tensors point into, if it was read.
};

// What the file holds. It points into the same tensors' bytes.
models::Safetensors ContentOf(const Checkpoint& checkpoint);
inline std::string Serialize(const Checkpoint& checkpoint) { return models::Serialize(ContentOf(checkpoint)); }

// The result points into `file`. An error completes the sentence "FILE ...". It is kUnimplemented if the file is of a
// later format, and so not known to be damaged.
absl::StatusOr<Checkpoint> ParseCheckpoint(const Blob& file);

}  // namespace lockstep::trainers

#endif  // TRAINERS_CHECKPOINT_CHECKPOINT_H_
