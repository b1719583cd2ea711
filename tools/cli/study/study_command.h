#ifndef TOOLS_CLI_STUDY_STUDY_COMMAND_H_
#define TOOLS_CLI_STUDY_STUDY_COMMAND_H_

#include "tools/cli/command.h"

namespace lockstep::tools {

Command StudyCommand();

}  // namespace lockstep::tools

#endif  // TOOLS_CLI_STUDY_STUDY_COMMAND_H_
