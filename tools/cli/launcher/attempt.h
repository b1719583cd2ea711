#ifndef TOOLS_CLI_LAUNCHER_ATTEMPT_H_
#define TOOLS_CLI_LAUNCHER_ATTEMPT_H_

#include <memory>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "comm/control/launcher_door.h"
#include "tools/cli/launcher/launch_plan.h"
#include "tools/cli/launcher/mpi_session.h"
#include "tools/cli/launcher/signal_queue.h"
#include "tools/cli/launcher/supervisor.h"

namespace lockstep::tools {

// What the first of a node's workers is told, but for its local rank.
comm::LaunchEnvironment NodeEnvironment(const LaunchPlan& plan, int restarts);

// One start of a node's workers, with all that they need. It catches stop signals while it exists.
class Attempt {
 public:
  // `plan` outlives it. Of `hooks`, only those for an elastic run count.
  static absl::StatusOr<std::unique_ptr<Attempt>> Open(const LaunchPlan& plan, const comm::LaunchEnvironment& node,
                                                       Supervisor::Options hooks = {});

  // `index` counts the workers that the attempt begins with.
  absl::Status Start(const comm::LaunchEnvironment& worker, int index);
  // Returns the status to exit with, once all is cleared up.
  int Supervise();
  // Gives other nodes time to notice a failure, and a signal that came with it time to arrive. Returns that, or 0.
  int Pause();

  Supervisor& supervisor() { return *supervisor_; }
  comm::LauncherDoor& door() { return door_; }

 private:
  explicit Attempt(const LaunchPlan& plan) : plan_(plan) {}

  const LaunchPlan& plan_;
  std::optional<SignalQueue> signals_;
  std::unique_ptr<MpiSession> mpi_;
  comm::LauncherDoor door_;
  std::optional<Supervisor> supervisor_;
};

}  // namespace lockstep::tools

#endif  // TOOLS_CLI_LAUNCHER_ATTEMPT_H_
