#ifndef COMM_AGENT_MPI_SESSION_H_
#define COMM_AGENT_MPI_SESSION_H_

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "comm/agent/cluster.h"
#include "comm/agent/process.h"
#include "comm/job.h"
#include "comm/launch/launch_environment.h"
#include "comm/wire/descriptor.h"

namespace lockstep::comm {

// Open MPI's runtime, for workers that it doesn't start itself.
//
// An MPI process finds its runtime through environment variables alone. So mpirun starts a stand-in for each rank, a
// shell that reports its process id and waits, and the launcher gives the stand-in's variables to a child of its own.
// Workers then have the terminal, get signals and report their exit status just as without MPI, and mpirun, which
// would kill them at the first Ctrl-C or failure, never sees them.
//
// With several nodes, node 0's mpirun gets a script in place of ssh. The daemon's arguments go from there over the
// launchers' own Job to the other nodes, and each starts the daemon of its own installation.
class MpiSession {
 public:
  struct Options {
    std::string mpirun;
    Cluster cluster;
    int processes = 1;  // On each node.
    int restarts = 0;
    JobOptions job_options;
  };

  // Every node's launcher must call it.
  static absl::StatusOr<std::unique_ptr<MpiSession>> Start(Options options);
  ~MpiSession();

  // What makes a process the MPI rank `local_rank` of this node.
  const Variables& variables(int local_rank) const { return variables_[local_rank]; }

 private:
  explicit MpiSession(Options options) : options_(std::move(options)) {}

  absl::Status Prepare();
  absl::Status StartAlone();
  absl::Status StartAcrossNodes(Job& launchers);
  absl::Status StartMpirun(const std::vector<std::string>& extra_flags);
  absl::Status StartRuntime(const std::vector<std::string>& argv);
  absl::StatusOr<std::vector<std::string>> ReadLines(const Pipe& pipe, int count);
  absl::Status AdoptStandIns();

  const Options options_;
  Descriptor log_;      // The runtime's output, shown only if it fails to start.
  Descriptor preload_;  // Keeps the ports of a runtime that has no other node on loopback.
  Pipe reports_;        // Stand-ins write their process ids here,
  Pipe leash_;          // and end when this closes.
  std::optional<Process> runtime_;
  std::vector<Variables> variables_;
};

// As Open MPI loads, UCX hooks the memory functions, which takes half a second in each process. This turns that off for
// this process and its children where they will use only shared memory. Call it before the plugin is loaded.
void SpareUcxHooks(const Cluster& cluster);

// The arguments of the daemon that an ssh command line would start, less those that only fit node 0.
std::vector<std::string> DaemonArguments(std::string_view ssh_command);

}  // namespace lockstep::comm

#endif  // COMM_AGENT_MPI_SESSION_H_
