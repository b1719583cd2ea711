#ifndef TOOLS_CLI_LAUNCHER_ELASTIC_CENSUS_H_
#define TOOLS_CLI_LAUNCHER_ELASTIC_CENSUS_H_

#include <string>

#include "absl/status/statusor.h"
#include "comm/job.h"

namespace lockstep::tools {

struct Census {
  int nodes = 1;
  int node_rank = 0;
  std::string address;  // At which the others reach this node.
};

// MPI has to know its nodes beforehand. So their launchers meet, as an elastic job of one rank each, and count who has
// come: all, or at least the fewest and then whoever follows within some seconds. `node` is this launcher's place
// there.
absl::StatusOr<Census> TakeCensus(const comm::LaunchEnvironment& node, const comm::JobOptions& options);

}  // namespace lockstep::tools

#endif  // TOOLS_CLI_LAUNCHER_ELASTIC_CENSUS_H_
