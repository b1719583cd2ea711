#ifndef COMM_LAUNCH_ANCESTRY_H_
#define COMM_LAUNCH_ANCESTRY_H_

#include <sys/types.h>

#include <map>
#include <string>

#include "absl/status/statusor.h"

// What the system tells of the processes that started this one.
namespace lockstep::comm {

// The environment that `process` started with.
absl::StatusOr<std::map<std::string, std::string>> InitialVariables(pid_t process);

// Names the launcher that set `variable`: the nearest ancestor that started without it, whatever shells and wrappers
// lie between. No other process of this host has had that name since it booted.
std::string LauncherThatSet(const std::string& variable);

// Whether this process is part of a job that a shell runs on a terminal.
bool TypedInAShell();

}  // namespace lockstep::comm

#endif  // COMM_LAUNCH_ANCESTRY_H_
