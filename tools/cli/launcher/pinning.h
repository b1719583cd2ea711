#ifndef TOOLS_CLI_LAUNCHER_PINNING_H_
#define TOOLS_CLI_LAUNCHER_PINNING_H_

#include <optional>
#include <string>
#include <string_view>

#include "comm/launch/launch_environment.h"

namespace lockstep::tools {

// The cores that this process may run on.
int AllowedCores();

// A warning with the way out, if `launcher` has pinned a process to fewer cores than it has `threads`.
std::optional<std::string> PinningWarning(comm::Launcher launcher, int threads, int allowed_cores = AllowedCores(),
                                          std::string_view who = "this process");

}  // namespace lockstep::tools

#endif  // TOOLS_CLI_LAUNCHER_PINNING_H_
