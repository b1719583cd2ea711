#ifndef TOOLS_CLI_COMMAND_LINE_H_
#define TOOLS_CLI_COMMAND_LINE_H_

#include <span>

#include "tools/cli/command.h"

namespace lockstep::tools {

// Runs the command that the arguments name, or prints help or an error. Returns the exit status.
int RunCommandLine(std::span<const Command> commands, std::vector<std::string> argv);

}  // namespace lockstep::tools

#endif  // TOOLS_CLI_COMMAND_LINE_H_
