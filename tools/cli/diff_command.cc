#include "absl/strings/str_format.h"
#include "base/status.h"
#include "experiments/run/diff.h"
#include "tools/cli/commands.h"

namespace lockstep::tools {

Command DiffCommand() {
  const auto run = [](const Arguments& arguments) -> absl::StatusOr<int> {
    if (arguments.positional.size() != 2) return Invalid("`lockstep diff` takes two run folders.");
    ASSIGN_OR_RETURN(const experiments::RunDiff diff,
                     experiments::DiffRuns(arguments.positional[0], arguments.positional[1]));
    absl::PrintF("%s", diff.text);
    return diff.same ? 0 : 1;
  };
  return {.name = "diff",
          .summary = "Say whether two runs gave the same bits, or where they part",
          .positional_name = "RUN RUN",
          .positional_help = "two run folders.",
          .footer = "As with cmp, the exit status is 0 for the same bits, 1 for others, and 2 for trouble.",
          .run = run,
          .error_status = 2};
}

}  // namespace lockstep::tools
