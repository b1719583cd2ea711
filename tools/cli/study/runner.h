#ifndef TOOLS_CLI_STUDY_RUNNER_H_
#define TOOLS_CLI_STUDY_RUNNER_H_

#include <filesystem>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "comm/job.h"
#include "experiments/study/plan.h"

namespace lockstep::tools {

struct RunnerOptions {
  std::filesystem::path folder;          // Only rank 0 touches it.
  std::vector<std::string> train_flags;  // For each `lockstep train`, besides its settings and its folder.
  // Whether a resumed run must be told its number of processes, which nodes without its folder can't work out.
  bool state_processes = false;
};

struct RunnerOutcome {
  int stop_signal = 0;
  std::vector<std::string> failed;  // The folders of those runs.
  bool all_refused = true;          // Whether each of them ended with the status for bad input.
};

// Runs or resumes what has not finished, each as a child process on every rank, and goes on after one that fails. All
// ranks get the same outcome. Call it on the main thread.
absl::StatusOr<RunnerOutcome> RunPlan(comm::Job& peers, const std::vector<study::PlannedRun>& plan,
                                      const RunnerOptions& options);

}  // namespace lockstep::tools

#endif  // TOOLS_CLI_STUDY_RUNNER_H_
