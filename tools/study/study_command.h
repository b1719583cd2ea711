#ifndef TOOLS_STUDY_STUDY_COMMAND_H_
#define TOOLS_STUDY_STUDY_COMMAND_H_

#include "tools/command.h"

namespace lockstep::tools {

Command StudyCommand();

}  // namespace lockstep::tools

#endif  // TOOLS_STUDY_STUDY_COMMAND_H_
