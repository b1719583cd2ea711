#ifndef EXPERIMENTS_RUN_EARLIER_RUN_H_
#define EXPERIMENTS_RUN_EARLIER_RUN_H_

#include <memory>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "experiments/run/request.h"
#include "experiments/run/run_record.h"
#include "trainers/record/replay.h"
#include "trainers/record/run_folder.h"

namespace lockstep::experiments {

// A run that a request goes on with.
struct EarlierRun {
  std::unique_ptr<trainers::RunFolder> folder;
  RunRecord record;
  Config config;                                   // To go on with.
  bool finished = false;                           // It has all that is asked for.
  std::optional<trainers::Checkpoint> checkpoint;  // None if it is finished, or starts from the first step.
};

// Nothing if the request starts a new run. Locks the folder and changes nothing in it. `placed` is as in ResumedConfig.
absl::StatusOr<std::optional<EarlierRun>> OpenEarlierRun(const Request& request, const std::string& launch_id,
                                                         bool placed);

// The run that `replay` checks, without its folder, and with the checkpoint to replay from.
absl::StatusOr<std::optional<EarlierRun>> ReadReplayedRun(const trainers::Replay& replay, const Request& request,
                                                          bool placed);

// Refuses a model file, initial weights or data that are not the run's. Digests that are empty are not compared.
absl::Status CheckSameInputs(const EarlierRun& earlier, const Summary& now, const std::string& data_location);

}  // namespace lockstep::experiments

#endif  // EXPERIMENTS_RUN_EARLIER_RUN_H_
