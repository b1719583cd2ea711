#ifndef TOOLS_CLI_LAUNCHER_LAUNCHER_H_
#define TOOLS_CLI_LAUNCHER_LAUNCHER_H_

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "comm/job.h"
#include "comm/launch/launch_environment.h"
#include "tools/cli/launcher/cluster_flags.h"
#include "tools/cli/launcher/supervisor.h"

namespace lockstep::tools {

struct LaunchPlan {
  Cluster cluster;
  int processes = 1;                      // On this node. Every node must run as many.
  std::vector<std::string> argv;          // From the program's name on. The program itself is always this one.
  std::vector<std::string> restart_argv;  // Empty means `argv` again.
  comm::Variables variables;              // Added to the workers' environment.
  std::string mpirun;                     // PluginInfo::launcher.
  comm::JobOptions job_options;           // The workers'. The nodes' launchers meet with them if they need mpirun.
  bool users_program = false;             // Then every worker gets its whole grace, as any may have state to save.
};

// Runs this node's workers, restarting them as the plan allows, and returns the status to exit with: 0, 1,
// kExitDoNotRestart, or 128 plus the signal that stopped them. Workers print their own errors, and only bad input
// comes back as one.
//
// They are this process's children, with its standard streams, also with mpirun, and die if it does. kStopSignals
// are passed on, so a worker may get one twice; a second Ctrl-C kills them. Call it on the main thread.
absl::StatusOr<int> LaunchWorkers(const LaunchPlan& plan);

}  // namespace lockstep::tools

#endif  // TOOLS_CLI_LAUNCHER_LAUNCHER_H_
