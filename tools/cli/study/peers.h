#ifndef TOOLS_CLI_STUDY_PEERS_H_
#define TOOLS_CLI_STUDY_PEERS_H_

#include <memory>

#include "absl/status/statusor.h"
#include "comm/job.h"
#include "tools/cli/launcher/cluster_flags.h"

namespace lockstep::tools {

// Joins the other processes that run this same `study` command: one on each node, or each of a launcher's ranks. Their
// job lasts through all runs, and leaves the launcher's or the flags' meeting point free for those.
absl::StatusOr<std::unique_ptr<comm::Job>> JoinPeers(const comm::Cluster& cluster, const comm::JobOptions& options);

}  // namespace lockstep::tools

#endif  // TOOLS_CLI_STUDY_PEERS_H_
