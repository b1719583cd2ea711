#include "tools/cli/launcher/cluster_flags.h"

#include "absl/strings/numbers.h"
#include "base/status.h"
#include "comm/wire/host_name.h"
#include "trainers/device/gpus.h"

namespace lockstep::tools {
namespace {

constexpr char kGroup[] = "Several nodes";
constexpr int kMostProcesses = 32768;

absl::StatusOr<int> Number(const Arguments& arguments, const std::string& flag, int otherwise, int least, int most) {
  const std::optional<std::string> text = arguments.Last(flag);
  if (!text) return otherwise;
  if (int value = 0; absl::SimpleAtoi(*text, &value) && value >= least && value <= most) return value;
  return Invalid("--", flag, " is '", *text, "', and must be a whole number from ", least, " to ", most, ".");
}

// Kubeflow gives torchrun's flags as variables, and leaves it to each pod to start its workers.
absl::StatusOr<Arguments> WithPodFlags(Arguments arguments, comm::Variables variables) {
  if (variables["PET_NNODES"].empty() || variables.contains("LOCAL_RANK")) return arguments;
  // As for torchrun, "auto" and "gpu" mean one for each GPU. With no more than one, this process is the pod's worker.
  const std::string& wanted = variables["PET_NPROC_PER_NODE"];
  int count = 0;
  if (!absl::SimpleAtoi(wanted, &count) && (wanted == "auto" || wanted == "gpu"))
    count = trainers::SurveyGpus().gpus.size();
  if (count > 1) arguments.flags.insert({"nproc-per-node", {absl::StrCat(count)}});
  if (!arguments.Last("nproc-per-node")) return arguments;
  variables.erase("LOCKSTEP_RANK");  // Workers must read the flags as their launcher did.
  ASSIGN_OR_RETURN(const std::optional<comm::LaunchEnvironment> pod, comm::DetectLauncher(variables));
  if (!pod || pod->launcher != comm::Launcher::kTorchrun) return arguments;
  arguments.flags.insert({{"nnodes", {absl::StrCat(pod->size)}},
                          {"node-rank", {absl::StrCat(pod->rank)}},
                          {"master-addr", {pod->master_addr}},
                          {"master-port", {absl::StrCat(pod->master_port)}}});
  return arguments;
}

}  // namespace

std::vector<Flag> ClusterFlags() {
  return {
      {"nnodes", "N", "Nodes in the run. Type the same command on each, in any order. [1]", kGroup},
      {"node-rank", "N", "This node's number, from 0. Node 0 writes the results. [0]", kGroup},
      {"nproc-per-node", "N", "Processes on each node.", kGroup},
      {"master-addr", "HOST", "Node 0's name or address.", kGroup},
      {"master-port", "PORT", "A free port on node 0. [29500]", kGroup},
      {"max-restarts", "N", "Restarts failed workers up to N times, from the last checkpoint. [0]", kGroup},
      {"job-id", "TEXT", "Keeps jobs apart that may meet at the same port. The same on all nodes.", kGroup},
      {"local-rank", "N", "Ignored; torch.distributed.launch adds it.", ""},
  };
}

std::vector<Flag> ElasticClusterFlags() {
  std::vector<Flag> flags = ClusterFlags();
  flags[0].value_name = "N|MIN:MAX";
  flags[0].help = "Nodes in the run; a range makes it elastic. Type the same command on each, in any order. [1]";
  flags.insert(flags.begin(), {"elastic", "", "Go on when workers are lost, and let others join.", kGroup});
  return flags;
}

absl::StatusOr<comm::Cluster> ParseElasticCluster(const Arguments& typed, const comm::Variables& variables) {
  const std::string nnodes = typed.Last("nnodes").value_or("");
  const size_t colon = nnodes.find(':');
  Arguments arguments = typed;
  std::optional<int> min_nodes;
  if (colon != nnodes.npos) {
    int least = 0, most = 0;
    if (!absl::SimpleAtoi(nnodes.substr(0, colon), &least) || !absl::SimpleAtoi(nnodes.substr(colon + 1), &most) ||
        least < 1 || least > most)
      return Invalid("--nnodes is '", nnodes, "', and a range must be MIN:MAX, with 1 <= MIN <= MAX.");
    if (typed.Last("elastic") == "false") return Invalid("a range in --nnodes can't go with --no-elastic.");
    arguments.flags["nnodes"] = {absl::StrCat(most)};
    min_nodes = least;
  }
  ASSIGN_OR_RETURN(comm::Cluster cluster, ParseCluster(arguments, variables));
  cluster.min_nodes = min_nodes;
  cluster.elastic = min_nodes || typed.Last("elastic") == "true";
  cluster.numbered = !min_nodes || typed.Last("node-rank");
  return cluster;
}

absl::StatusOr<comm::Cluster> ParseCluster(const Arguments& typed, const comm::Variables& variables) {
  ASSIGN_OR_RETURN(const Arguments arguments, WithPodFlags(typed, variables));
  comm::Cluster cluster{.job_id = arguments.Last("job-id").value_or("")};
  ASSIGN_OR_RETURN(cluster.nnodes, Number(arguments, "nnodes", 1, 1, kMostProcesses));
  ASSIGN_OR_RETURN(cluster.node_rank, Number(arguments, "node-rank", 0, 0, kMostProcesses));
  ASSIGN_OR_RETURN(cluster.master_port, Number(arguments, "master-port", cluster.master_port, 1, 65535));
  ASSIGN_OR_RETURN(cluster.max_restarts, Number(arguments, "max-restarts", 0, 0, 1000000));
  if (arguments.Last("nproc-per-node")) {
    ASSIGN_OR_RETURN(cluster.nproc_per_node, Number(arguments, "nproc-per-node", 1, 1, kMostProcesses));
  }
  if (cluster.node_rank >= cluster.nnodes) {
    return Invalid("--node-rank is ", cluster.node_rank, ", but --nnodes is ", cluster.nnodes,
                   ".\nNodes are numbered from 0, and each needs the same --nnodes.");
  }
  if (const std::string address = arguments.Last("master-addr").value_or(""); !address.empty()) {
    RETURN_IF_ERROR(comm::CheckHostName(address, "--master-addr"));
    cluster.master_addr = address;
  } else if (cluster.nnodes > 1) {
    return Invalid("a run on ", cluster.nnodes, " nodes needs to know where the first one is.\n",
                   "Add --master-addr=HOST on every node, and --node-rank=0, 1, ... in turn.");
  }
  return cluster;
}

absl::StatusOr<std::optional<comm::LaunchEnvironment>> WorkerEnvironment(const comm::Cluster& cluster,
                                                                         const comm::Variables& variables) {
  ASSIGN_OR_RETURN(std::optional<comm::LaunchEnvironment> environment, comm::DetectLauncher(variables));
  if (!environment || environment->launcher == comm::Launcher::kLockstep) return environment;
  const std::string_view name = comm::NameOf(environment->launcher);
  if (cluster.nnodes > 1 || cluster.nproc_per_node) {
    if (environment->size >= cluster.min_nodes.value_or(cluster.nnodes) && environment->size <= cluster.nnodes)
      return std::nullopt;
    return Invalid(name, " has started ", environment->size, " processes, but --nnodes is ", cluster.nnodes,
                   ".\nEither leave out --nnodes and --nproc-per-node, or have ", name, " start one process a node.");
  }
  if (cluster.max_restarts > 0) {
    return Invalid("--max-restarts can't restart processes that ", name, " has started.\n",
                   environment->launcher == comm::Launcher::kTorchrun
                       ? "Give it to torchrun instead."
                       : "Start one process a node, and add --nnodes, --node-rank and --master-addr.");
  }
  if (!cluster.elastic) return environment;
  if (environment->launcher == comm::Launcher::kMpirun || environment->launcher == comm::Launcher::kHorovodrun)
    return Invalid("--elastic can't work under ", name, ", which ends all processes when one is lost.\nLeave ", name,
                   " out.");
  environment->elasticity = comm::Elasticity::kLive;
  return environment;
}

}  // namespace lockstep::tools
