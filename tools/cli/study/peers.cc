#include "tools/cli/study/peers.h"

#include "absl/strings/numbers.h"
#include "base/status.h"
#include "comm/wire/network.h"

namespace lockstep::tools {
namespace {

absl::StatusOr<int> FreePort(const std::string& address) {
  ASSIGN_OR_RETURN(const comm::Descriptor listener, comm::ListenTcp(address, 0));
  return comm::OwnPort(listener);
}

// Meets where the runs will, only to agree on another port.
absl::StatusOr<comm::LaunchEnvironment> MoveAside(comm::LaunchEnvironment place, const comm::JobOptions& options) {
  ASSIGN_OR_RETURN(const std::unique_ptr<comm::Job> job, comm::Job::Join(place, options));
  if (place.master_addr.empty()) {
    const absl::StatusOr<comm::Interface> interface = comm::ChooseInterface(job->interface(), "");
    RETURN_IF_ERROR(job->Agree(interface.status()));
    ASSIGN_OR_RETURN(place.master_addr, job->Broadcast(interface->address));
  }
  const absl::StatusOr<int> port = job->rank() == 0 ? FreePort(place.master_addr) : 0;
  RETURN_IF_ERROR(job->Agree(port.status()));
  ASSIGN_OR_RETURN(const std::string text, job->Broadcast(absl::StrCat(*port)));
  RETURN_IF_ERROR(job->Leave());
  if (!absl::SimpleAtoi(text, &place.master_port))
    return Invalid("rank 0 is not running a study.\nType the same command on every node.");
  place.agent_store = false;
  return place;
}

}  // namespace

absl::StatusOr<std::unique_ptr<comm::Job>> JoinPeers(const comm::Cluster& cluster, const comm::JobOptions& options) {
  ASSIGN_OR_RETURN(std::optional<comm::LaunchEnvironment> place, WorkerEnvironment(cluster));
  if (!place && cluster.nnodes > 1) {
    place = {.rank = cluster.node_rank,
             .size = cluster.nnodes,
             .node_rank = cluster.node_rank,
             .master_addr = cluster.master_addr,
             .master_port = cluster.master_port};
  }
  if (!place) return comm::Job::Join(std::nullopt, options);
  place->job_id += "/study";
  if (!place->one_host) {
    ASSIGN_OR_RETURN(place, MoveAside(*place, options));
  }
  return comm::Job::Join(place, options);
}

}  // namespace lockstep::tools
