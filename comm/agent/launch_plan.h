#ifndef COMM_AGENT_LAUNCH_PLAN_H_
#define COMM_AGENT_LAUNCH_PLAN_H_

#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "comm/agent/cluster.h"
#include "comm/job.h"
#include "comm/launch/launch_environment.h"

namespace lockstep::comm {

// A run's folder. Nodes that share it can replace the first.
struct SharedFolder {
  std::filesystem::path leases;
  // Sees to it that an earlier leader can no longer write the run.
  std::function<absl::Status()> oust_writer;
};

struct LaunchPlan {
  Cluster cluster;
  int processes = 1;                      // On this node. Every node must run as many.
  std::vector<std::string> argv;          // From the program's name on. The program itself is always this one.
  std::vector<std::string> restart_argv;  // Empty means `argv` again.
  Variables variables;                    // Added to the workers' environment.
  std::string mpirun;                     // PluginInfo::launcher.
  JobOptions job_options;                 // The workers'. The nodes' launchers meet with them if they need mpirun.
  bool users_program = false;             // Then every worker gets its whole grace, as any may have state to save.

  // The rest are for an elastic run.
  std::optional<SharedFolder> folder;
  std::vector<std::string> takeover_flags;  // Added to `argv` on a node that takes over.
  // Only `lockstep join` has these: where the run meets, and the status to exit with once it has ended.
  std::optional<LaunchEnvironment> joined_run;
  std::function<std::optional<int>()> joined_run_status;
};

}  // namespace lockstep::comm

#endif  // COMM_AGENT_LAUNCH_PLAN_H_
