#ifndef TOOLS_CLI_COMPARE_COMPARE_COMMAND_H_
#define TOOLS_CLI_COMPARE_COMPARE_COMMAND_H_

#include "tools/cli/command.h"

namespace lockstep::tools {

Command CompareCommand();

}  // namespace lockstep::tools

#endif  // TOOLS_CLI_COMPARE_COMPARE_COMMAND_H_
