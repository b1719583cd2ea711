#include "lockstep/cli.h"

#include <unistd.h>

#include <csignal>
#include <cstdlib>

#include "base/openmp_marker.h"
#include "tools/cli/bench/bench_command.h"
#include "tools/cli/command_line.h"
#include "tools/cli/commands.h"
#include "tools/cli/compare/compare_command.h"
#include "tools/cli/study/study_command.h"

namespace lockstep {

int Main(int argc, char** argv) {
  // `bazel run` starts a program elsewhere. The variable goes, as it would mislead a child that changes folder.
  if (const char* folder = std::getenv("BUILD_WORKING_DIRECTORY"); folder != nullptr && chdir(folder) == 0) {
    setenv("PWD", folder, /*overwrite=*/1);
    unsetenv("BUILD_WORKING_DIRECTORY");
  }
  // A run goes on when the reader of its output, such as `head`, has left. Unlike SIG_IGN, a handler is not inherited
  // by the user's programs.
  std::signal(SIGPIPE, [](int) {});
  const tools::Command commands[] = {
      tools::TrainCommand(),  tools::StudyCommand(), tools::CompareCommand(), tools::DiffCommand(),
      tools::VerifyCommand(), tools::CheckCommand(), tools::EvalCommand(),    tools::FetchCommand(),
      tools::DoctorCommand(), tools::BenchCommand(), tools::LaunchCommand(),  tools::JoinCommand(),
  };
  const int status = tools::RunCommandLine(commands, {argv, argv + argc});
  RemoveOpenMpMarker();
  return status;
}

}  // namespace lockstep
