#ifndef TOOLS_COMMANDS_H_
#define TOOLS_COMMANDS_H_

#include "tools/command.h"

namespace lockstep::tools {

Command TrainCommand();
Command DiffCommand();
Command EvalCommand();
Command FetchCommand();
Command DoctorCommand();
Command LaunchCommand();

}  // namespace lockstep::tools

#endif  // TOOLS_COMMANDS_H_
