#ifndef COMM_LAUNCH_LAUNCH_ENVIRONMENT_H_
#define COMM_LAUNCH_LAUNCH_ENVIRONMENT_H_

#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"

namespace lockstep::comm {

using Variables = std::map<std::string, std::string>;

// This process's environment variables.
Variables ProcessVariables();

// kTorchrun is also torch.distributed.launch, and whatever else sets RANK and WORLD_SIZE.
enum class Launcher { kLockstep, kTorchrun, kMpirun, kSrun, kHorovodrun };

std::string_view NameOf(Launcher launcher);

// What becomes of a job that loses a rank.
enum class Elasticity {
  kNone,     // It fails.
  kRestart,  // It fails, and its launchers start it again on what is left.
  kLive,     // Once it is open, the others go on. It also takes newcomers.
};

// What a launcher told this process.
struct LaunchEnvironment {
  Launcher launcher = Launcher::kLockstep;
  int rank = 0;
  int size = 1;
  std::optional<int> local_rank;
  std::optional<int> node_rank;
  bool one_host = false;    // Whether all ranks are known to share this host.
  std::string job_id;       // The same on all ranks. With one_host, also unique on the host.
  std::string master_addr;  // Where rank 0 runs. Empty if the launcher doesn't say.
  int master_port = 0;
  bool agent_store = false;  // Whether torchrun's own store already listens at master_port.
  int restarts = 0;          // How often the launcher has restarted its workers.
  // Unique to the Lockstep launcher, and its attempt, that started this node's workers. Empty under others.
  std::string launcher_id;
  Elasticity elasticity = Elasticity::kNone;
  int min_nodes = 1;
  int max_nodes = 0;     // 0 means any number.
  bool joining = false;  // Whether it comes to a job that has begun without it. Then it counts as rank 1 of 2.
};

// The innermost launcher that started this process, or nothing. A Slurm batch or interactive shell, or a step of one
// task, counts as none. Fails if a launcher's variables are malformed.
absl::StatusOr<std::optional<LaunchEnvironment>> DetectLauncher(const Variables& variables = ProcessVariables());

// The variables from which DetectLauncher reads `environment` back, as Launcher::kLockstep.
Variables ToVariables(const LaunchEnvironment& environment);

// A job_id that no other job has.
std::string NewJobId();

// The first host of a Slurm node list: "node007" of "node[007-015,020],gpu3".
absl::StatusOr<std::string> FirstSlurmHost(std::string_view node_list);

}  // namespace lockstep::comm

#endif  // COMM_LAUNCH_LAUNCH_ENVIRONMENT_H_
