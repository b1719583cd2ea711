#ifndef TOOLS_CLI_LAUNCHER_CLUSTER_FLAGS_H_
#define TOOLS_CLI_LAUNCHER_CLUSTER_FLAGS_H_

#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "comm/agent/cluster.h"
#include "comm/launch/launch_environment.h"
#include "tools/cli/command.h"

namespace lockstep::tools {

// torchrun's flags: --nnodes, --node-rank, --nproc-per-node, --master-addr, --master-port, --max-restarts, and the
// hidden, ignored --local-rank. Also --job-id.
std::vector<Flag> ClusterFlags();
// The same for a command that can be elastic: with --elastic, and a range for --nnodes.
std::vector<Flag> ElasticClusterFlags();

// In a Kubeflow pod that is to run several workers, its variables stand for the flags that are not given.
absl::StatusOr<comm::Cluster> ParseCluster(const Arguments& typed,
                                           const comm::Variables& variables = comm::ProcessVariables());
absl::StatusOr<comm::Cluster> ParseElasticCluster(const Arguments& typed,
                                                  const comm::Variables& variables = comm::ProcessVariables());

// The environment to join with if this process is a worker, or nothing if it is to start workers itself: when no
// launcher started it, or when srun or mpirun started it once a node, with --nnodes or --nproc-per-node. Fails if a
// launcher would make `cluster` meaningless.
absl::StatusOr<std::optional<comm::LaunchEnvironment>> WorkerEnvironment(
    const comm::Cluster& cluster, const comm::Variables& variables = comm::ProcessVariables());

}  // namespace lockstep::tools

#endif  // TOOLS_CLI_LAUNCHER_CLUSTER_FLAGS_H_
