#ifndef EXPERIMENTS_RUN_EARLIER_RUN_H_
#define EXPERIMENTS_RUN_EARLIER_RUN_H_

#include <filesystem>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "experiments/run/request.h"
#include "experiments/run/run_record.h"
#include "trainers/session/origin.h"

namespace lockstep::experiments {

// A run that a request goes on with.
struct EarlierRun {
  RunRecord record;
  Config config;          // To go on with.
  bool finished = false;  // It has all that is asked for.
};

// The folder of the run that the request goes on with, if it does.
std::optional<std::filesystem::path> FindRun(const Request& request, const std::string& launch_id);

// Reads the origin's run, and unless that is finished its checkpoint. `placed` is as in ResumedConfig.
absl::StatusOr<EarlierRun> ReadEarlierRun(trainers::Origin& origin, const Request& request, bool placed);

// Refuses a model file, initial weights or data that are not the run's. Digests that are empty are not compared.
absl::Status CheckSameInputs(const EarlierRun& earlier, const Summary& now, const std::string& data_location);

}  // namespace lockstep::experiments

#endif  // EXPERIMENTS_RUN_EARLIER_RUN_H_
