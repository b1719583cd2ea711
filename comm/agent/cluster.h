#ifndef COMM_AGENT_CLUSTER_H_
#define COMM_AGENT_CLUSTER_H_

#include <optional>
#include <string>

namespace lockstep::comm {

// The nodes of a job, and this one's place among them.
struct Cluster {
  int nnodes = 1;  // The most, if it is a range.
  int node_rank = 0;
  std::optional<int> nproc_per_node;
  std::string master_addr = "127.0.0.1";
  int master_port = 29500;
  int max_restarts = 0;
  std::string job_id;
  bool elastic = false;
  std::optional<int> min_nodes;  // Of a range.
  bool numbered = true;          // Whether node_rank counts. Nodes of a range may go without.
};

}  // namespace lockstep::comm

#endif  // COMM_AGENT_CLUSTER_H_
