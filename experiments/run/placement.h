#ifndef EXPERIMENTS_RUN_PLACEMENT_H_
#define EXPERIMENTS_RUN_PLACEMENT_H_

#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "comm/launch/launch_environment.h"
#include "trainers/device/gpus.h"
#include "trainers/settings/config.h"

// Settles `device`, `processes` and `comm`. The launcher and each of its workers come to the same answer.
namespace lockstep::experiments {

struct Machine {
  int cores = 1;
  trainers::GpuSurvey survey;
  trainers::CudaBuild build;
  std::vector<std::string> plugins;
  bool cpu_has_bf16 = false;
};

// How the processes come to be.
struct Launch {
  std::optional<comm::LaunchEnvironment> environment;  // Set in a process that a launcher started.
  int nodes = 1;
  std::optional<int> processes_per_node;
  bool elastic = false;
  std::optional<int> min_nodes;  // With it, `nodes` is only the most, and workers beyond the replicas wait as spares.

  bool foreign() const { return environment && environment->launcher != comm::Launcher::kLockstep; }
  bool placed() const { return foreign() || nodes > 1 || processes_per_node; }
};

struct Placement {
  Config config;                       // With nothing left to choose but `threads`.
  std::vector<std::string> automatic;  // The keys that were chosen here.
  std::vector<std::string> reasons;    // A line for each.
  std::vector<std::string> notes;
  std::vector<std::string> warnings;
  int processes_per_node = 1;
};

absl::StatusOr<Placement> Place(Config config, const Machine& machine, const Launch& launch);

// Settles `threads`, once the model is known. `why_unportable` is empty for a run whose bits don't depend on them.
void ChooseThreads(int cores_a_process, std::string_view why_unportable, Placement& placement);

}  // namespace lockstep::experiments

#endif  // EXPERIMENTS_RUN_PLACEMENT_H_
