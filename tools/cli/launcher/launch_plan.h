#ifndef TOOLS_CLI_LAUNCHER_LAUNCH_PLAN_H_
#define TOOLS_CLI_LAUNCHER_LAUNCH_PLAN_H_

#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "comm/job.h"
#include "comm/launch/launch_environment.h"
#include "tools/cli/launcher/cluster_flags.h"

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

  // The rest are for an elastic run.
  std::filesystem::path folder;             // The run's, if that is known. Nodes that share it can replace the first.
  std::vector<std::string> takeover_flags;  // Added to `argv` on a node that does so.
  // Only `lockstep join` has these: where the run meets, and the status to exit with once it has ended.
  std::optional<comm::LaunchEnvironment> joined_run;
  std::function<std::optional<int>()> joined_run_status;
};

}  // namespace lockstep::tools

#endif  // TOOLS_CLI_LAUNCHER_LAUNCH_PLAN_H_
