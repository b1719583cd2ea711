#ifndef TOOLS_CLI_BENCH_BENCH_COMMAND_H_
#define TOOLS_CLI_BENCH_BENCH_COMMAND_H_

#include "tools/cli/command.h"

namespace lockstep::tools {

// `lockstep bench`: times and checks collectives over a range of sizes.
Command BenchCommand();

}  // namespace lockstep::tools

#endif  // TOOLS_CLI_BENCH_BENCH_COMMAND_H_
