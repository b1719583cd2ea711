#ifndef TRAINERS_CHECKPOINT_READER_H_
#define TRAINERS_CHECKPOINT_READER_H_

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "comm/job.h"
#include "lockstep/model.h"
#include "trainers/checkpoint/checkpoint.h"

namespace lockstep::trainers {

// Copies a checkpoint's tensors to their places a few megabytes at a time, so that no process holds it whole.
class CheckpointReader {
 public:
  // For this process alone.
  explicit CheckpointReader(Checkpoint checkpoint) : checkpoint_(std::move(checkpoint)) {}
  // Gives all ranks a reader of rank 0's checkpoint, if it has one. All of them must then read the same parts in the
  // same order. `job` outlives it.
  static absl::StatusOr<std::optional<CheckpointReader>> Share(std::optional<Checkpoint> checkpoint, comm::Job& job);

  const Progress& progress() const { return checkpoint_.progress; }
  bool Has(const std::string& name) const;
  absl::StatusOr<std::string> ReadBytes(const std::string& name) const;
  // Fills each of `tensors` from the one of its name. All names start with `prefix`, and ranks may want different ones.
  absl::Status Fill(std::string_view prefix, std::span<const models::NamedTensor> tensors) const;

 private:
  // Gets a tensor's bytes from `offset` on. It is called at least once for each tensor, and in order.
  using Taker = absl::FunctionRef<void(const models::StoredTensor&, size_t offset, std::string_view bytes)>;
  absl::Status Stream(absl::FunctionRef<bool(const std::string& name)> wanted, Taker take) const;

  Checkpoint checkpoint_;  // On other ranks than 0, its tensors have no bytes.
  comm::Job* job_ = nullptr;
};

}  // namespace lockstep::trainers

#endif  // TRAINERS_CHECKPOINT_READER_H_
