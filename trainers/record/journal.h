#ifndef TRAINERS_RECORD_JOURNAL_H_
#define TRAINERS_RECORD_JOURNAL_H_

#include <map>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "models/io/weight_files.h"
#include "trainers/record/checkpoint_files.h"
#include "trainers/record/record.h"

namespace lockstep::trainers {

// Is told all that a run does, to write it down or to check it. Only rank 0 has one.
class Journal {
 public:
  virtual ~Journal() = default;

  // The steps up to `progress`, a few times a second.
  virtual absl::Status AddSteps(const Progress& progress, std::span<const StepRecord> steps) = 0;
  // `progress` holds the finished epoch's sums, and does not yet count it as done.
  virtual absl::Status AddEpoch(const Progress& progress, double learning_rate, Figures figures) = 0;
  // Where a checkpoint with these parts is to go, or nothing if it is not wanted.
  virtual absl::StatusOr<std::optional<CheckpointSlot>> BeginCheckpoint(const Progress& /*progress*/,
                                                                        CheckpointKind /*kind*/,
                                                                        const std::vector<std::string>& /*parts*/) {
    return std::nullopt;
  }
  // A replay gets this in place of a checkpoint: the SHA-256 of each tensor, by name.
  virtual absl::Status CheckState(const Progress& /*progress*/, const std::map<std::string, std::string>& /*digests*/) {
    return absl::OkStatus();
  }
  // An audit has found `step` right, which clears the checkpoints up to it.
  virtual void AddAudit(int64_t /*step*/) {}
  // An audit has cast doubt on all that came after `step`, so no resume may go on from there.
  virtual absl::Status DiscardAfter(int64_t /*step*/) { return absl::OkStatus(); }
  virtual absl::Status AddChange(const ChangeRecord& /*change*/) { return absl::OkStatus(); }
  // Something has tied the run's bits to its placement.
  virtual absl::Status Disclaim(std::string_view /*why*/) { return absl::OkStatus(); }
  // Training reads buffers that it writes, which ties the bits to the strategy alone.
  virtual absl::Status TieToStrategy() { return absl::OkStatus(); }
  // For a replay: the steps after which it wants a checkpoint, whenever this run would write one.
  virtual std::set<int64_t> stops() const { return {}; }
  // Whether further steps would tell it nothing.
  virtual bool settled() const { return false; }

  // The three ends of a run. `weights` is the file of final weights.
  virtual absl::Status Finish(const models::WeightStream& weights, const Figures& figures) = 0;
  virtual absl::Status Interrupt() = 0;
  virtual void Fail(const absl::Status& error) = 0;
};

}  // namespace lockstep::trainers

#endif  // TRAINERS_RECORD_JOURNAL_H_
