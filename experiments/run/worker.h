#ifndef EXPERIMENTS_RUN_WORKER_H_
#define EXPERIMENTS_RUN_WORKER_H_

#include <chrono>
#include <functional>
#include <string>

#include "absl/status/statusor.h"
#include "comm/job.h"
#include "experiments/run/placement.h"
#include "experiments/run/request.h"

namespace lockstep::experiments {

struct WorkerOptions {
  Request request;
  Launch launch;
  std::function<Machine(const Config&)> survey_machine;
  // The same for a launcher's workers and those that it restarts, and for no others.
  std::string launch_id;
  std::chrono::system_clock::time_point started;
};

// One rank's part in a run, from agreeing on the settings to leaving the job. Returns the signal that stopped the run
// or 0, or the job's root cause.
absl::StatusOr<int> RunWorker(comm::Job& job, const WorkerOptions& options);

}  // namespace lockstep::experiments

#endif  // EXPERIMENTS_RUN_WORKER_H_
