#ifndef EXPERIMENTS_RUN_REQUEST_H_
#define EXPERIMENTS_RUN_REQUEST_H_

#include <filesystem>
#include <map>
#include <string>

#include "absl/status/statusor.h"
#include "experiments/run/run_record.h"
#include "trainers/settings/config.h"

namespace lockstep::experiments {

// What a command line asks for. Paths that were not given are empty.
struct Request {
  std::filesystem::path file;
  std::map<std::string, std::string> flags;  // By the setting's key.
  std::filesystem::path out;
  std::filesystem::path resume;
  std::filesystem::path trace;
  // Starts the run if `out` is new or empty, resumes it if it is unfinished, and does nothing if it is finished.
  bool continue_run = false;
  bool pin = false;  // Whether the run's digests become those that the experiment expects.
  // A launcher or Slurm has started this job again. It continues the run that its launch began, in `out` or `runs`.
  bool restarted = false;
};

// `config` with the flags laid over it, LOCKSTEP_DATA if no folder is named, and its paths made absolute.
absl::StatusOr<Config> WithFlags(Config config, const Request& request);

// The settings of a new run: the defaults, then the file, then the flags.
absl::StatusOr<Config> NewConfig(const Request& request);

// The settings to go on with: the run's own, with what was chosen automatically open again, then any edit made to the
// file since, then the flags. Refuses by name a change to the mathematics. If `placed`, a launcher or cluster flags
// decide where the run goes on, and its earlier process count and plugin are dropped.
absl::StatusOr<Config> ResumedConfig(const RunRecord& run, const Request& request, bool placed);

// For Summary::overridden.
std::map<std::string, std::string> Overridden(const Config& resolved, const Request& request);

}  // namespace lockstep::experiments

#endif  // EXPERIMENTS_RUN_REQUEST_H_
