#ifndef COMM_AGENT_PINNING_H_
#define COMM_AGENT_PINNING_H_

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

#include "comm/launch/launch_environment.h"

namespace lockstep::comm {

// A bit for each core that this process may run on.
std::string CoreMask();

// How many of them it may keep busy, which a container's quota may make fewer.
int AllowedCores(const std::filesystem::path& root = "/");

// A warning with the way out, if `launcher` has pinned a process to fewer cores than it has `threads`.
std::optional<std::string> PinningWarning(Launcher launcher, int threads, int allowed_cores = AllowedCores(),
                                          std::string_view who = "this process");

}  // namespace lockstep::comm

#endif  // COMM_AGENT_PINNING_H_
