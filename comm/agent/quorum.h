#ifndef COMM_AGENT_QUORUM_H_
#define COMM_AGENT_QUORUM_H_

#include <string>

#include "absl/status/statusor.h"
#include "comm/job.h"

namespace lockstep::comm {

struct Quorum {
  int nodes = 1;
  int node_rank = 0;
  std::string address;  // At which the others reach this node.
};

// MPI has to know its nodes beforehand. So their agents meet, as an elastic job of one rank each, and count who has
// come: all, or at least the fewest and then whoever follows within some seconds. `node` is this agent's place
// there.
absl::StatusOr<Quorum> AwaitQuorum(const LaunchEnvironment& node, const JobOptions& options);

}  // namespace lockstep::comm

#endif  // COMM_AGENT_QUORUM_H_
