#ifndef COMM_PLUGIN_CHOICE_H_
#define COMM_PLUGIN_CHOICE_H_

#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "comm/launch/launch_environment.h"
#include "comm/plugin.h"

namespace lockstep::comm {

// What decides which plugin suits a job.
struct PluginNeeds {
  std::optional<Launcher> launcher;  // Nothing if the process runs by itself.
  bool one_host = false;             // Whether all processes, and any that may join, are known to share this host.
  int local_processes = 1;
  int gpus = 0;  // That this process sees. 0 for a job on the CPU.
};

struct PluginChoice {
  std::string name;
  std::string reason;  // Completes "..., as".
};

// Settles comm = "auto" among the plugins that are `available`.
absl::StatusOr<PluginChoice> ChoosePlugin(const PluginNeeds& needs,
                                          const std::vector<std::string>& available = AvailablePlugins());

// For a user's program: `comm`, or in place of "auto" what LOCKSTEP_COMM names, if anything.
std::string NamedPlugin(const std::string& comm);

}  // namespace lockstep::comm

#endif  // COMM_PLUGIN_CHOICE_H_
