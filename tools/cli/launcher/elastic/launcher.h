#ifndef TOOLS_CLI_LAUNCHER_ELASTIC_LAUNCHER_H_
#define TOOLS_CLI_LAUNCHER_ELASTIC_LAUNCHER_H_

#include "absl/status/statusor.h"
#include "tools/cli/launcher/launch_plan.h"

namespace lockstep::tools {

// LaunchWorkers for an elastic run. The node that leads starts the job with its own workers, and restarts it on those
// that are left when it can't go on. The other nodes' workers join it, and come back whenever they are dropped.
absl::StatusOr<int> LaunchElasticWorkers(const LaunchPlan& plan);

}  // namespace lockstep::tools

#endif  // TOOLS_CLI_LAUNCHER_ELASTIC_LAUNCHER_H_
