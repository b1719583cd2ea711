#ifndef TOOLS_CLI_COMMANDS_H_
#define TOOLS_CLI_COMMANDS_H_

#include "tools/cli/command.h"

namespace lockstep::tools {

Command TrainCommand();
Command DiffCommand();
Command VerifyCommand();
Command CheckCommand();
Command JoinCommand();
Command EvalCommand();
Command FetchCommand();
Command DoctorCommand();
Command LaunchCommand();

}  // namespace lockstep::tools

#endif  // TOOLS_CLI_COMMANDS_H_
