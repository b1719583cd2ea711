#ifndef TOOLS_CLI_BENCH_BENCH_SETTINGS_H_
#define TOOLS_CLI_BENCH_BENCH_SETTINGS_H_

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "comm/job.h"
#include "tools/cli/bench/measurement.h"
#include "tools/cli/command.h"

namespace lockstep::tools {

// nccl-tests' names, in the order of the enums.
inline constexpr std::string_view kCollectiveNames[] = {"all_reduce", "broadcast", "all_gather", "alltoall", "barrier"};
inline constexpr std::string_view kTypeNames[] = {"uint8", "int32", "int64", "half", "bfloat16", "float", "double"};
inline constexpr std::string_view kOpNames[] = {"sum", "prod", "min", "max"};

struct BenchSettings {
  std::vector<Trial> trials;
  std::string comm;
  std::optional<int> processes;
  bool direct = true;
  comm::JobOptions job_options;
};

std::vector<Flag> BenchFlags();
absl::StatusOr<BenchSettings> ParseBenchSettings(const Arguments& arguments);

}  // namespace lockstep::tools

#endif  // TOOLS_CLI_BENCH_BENCH_SETTINGS_H_
