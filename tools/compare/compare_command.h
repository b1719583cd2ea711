#ifndef TOOLS_COMPARE_COMPARE_COMMAND_H_
#define TOOLS_COMPARE_COMPARE_COMMAND_H_

#include "tools/command.h"

namespace lockstep::tools {

Command CompareCommand();

}  // namespace lockstep::tools

#endif  // TOOLS_COMPARE_COMPARE_COMMAND_H_
