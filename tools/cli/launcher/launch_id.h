#ifndef TOOLS_CLI_LAUNCHER_LAUNCH_ID_H_
#define TOOLS_CLI_LAUNCHER_LAUNCH_ID_H_

#include <optional>
#include <string>

#include "comm/launch/launch_environment.h"

// What lets the workers of a later attempt find the run of an earlier one.
namespace lockstep::tools {

// Names this Slurm batch job, and stays the same when it is requeued. Nothing outside one.
std::optional<std::string> BatchJobId(const comm::Variables& variables = comm::ProcessVariables());

bool WasRequeued(const comm::Variables& variables = comm::ProcessVariables());

// Names the torchrun that started this process, and stays the same when it restarts its workers. Nothing under others.
std::optional<std::string> TorchrunId(const comm::Variables& variables = comm::ProcessVariables());

}  // namespace lockstep::tools

#endif  // TOOLS_CLI_LAUNCHER_LAUNCH_ID_H_
