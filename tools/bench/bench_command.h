#ifndef TOOLS_BENCH_BENCH_COMMAND_H_
#define TOOLS_BENCH_BENCH_COMMAND_H_

#include "tools/command.h"

namespace lockstep::tools {

// `lockstep bench`: times and checks collectives over a range of sizes.
Command BenchCommand();

}  // namespace lockstep::tools

#endif  // TOOLS_BENCH_BENCH_COMMAND_H_
