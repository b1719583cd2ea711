#ifndef TOOLS_LAUNCHER_LAUNCHER_H_
#define TOOLS_LAUNCHER_LAUNCHER_H_

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "comm/job.h"
#include "comm/launch_environment.h"
#include "tools/launcher/cluster_flags.h"

namespace lockstep::tools {

// A worker's exit status for bad input, or for any failure that a restart would only repeat.
inline constexpr int kExitDoNotRestart = 2;

struct LaunchPlan {
  Cluster cluster;
  int processes = 1;                      // On this node. Every node must run as many.
  std::vector<std::string> argv;          // From the program's name on. The program itself is always this one.
  std::vector<std::string> restart_argv;  // Empty means `argv` again.
  comm::Variables variables;              // Added to the workers' environment.
  std::string mpirun;                     // PluginInfo::launcher.
  comm::JobOptions job_options;           // For the nodes' launchers, which meet first if they need mpirun.
};

// Runs this node's workers, restarting them as the plan allows, and returns the status to exit with: 0, 1,
// kExitDoNotRestart, or 128 plus the signal that stopped them. Workers print their own errors.
//
// They are this process's children, with its standard streams, also with mpirun, and die if it does. SIGINT and SIGTERM
// are passed on, so a worker may get one twice; a second Ctrl-C kills them. Call it on the main thread.
absl::StatusOr<int> LaunchWorkers(const LaunchPlan& plan);

}  // namespace lockstep::tools

#endif  // TOOLS_LAUNCHER_LAUNCHER_H_
