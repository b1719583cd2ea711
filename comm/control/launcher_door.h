#ifndef COMM_CONTROL_LAUNCHER_DOOR_H_
#define COMM_CONTROL_LAUNCHER_DOOR_H_

#include <list>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "comm/control/connection.h"
#include "comm/launch/launch_environment.h"

// What workers tell their own launcher. The exit status of a user's program could mean anything.
namespace lockstep::comm {

struct Report {
  enum class Event {
    kMet,         // It is through the rendezvous. The text is the address at which the others reach it, if it has one.
    kCheckpoint,  // The run has saved new steps.
    kWithdrew,
    kEnded,   // Its job has, in good order.
    kFailed,  // Its job has, or has dropped it.
  };

  Event event = Event::kMet;
  std::string text;
  absl::StatusCode code = absl::StatusCode::kOk;  // Of a failure.
  int local_rank = 0;                             // TellLauncher sets it.
};

// Never blocks, and does nothing under another launcher. Only the launcher of an elastic job gets more than kMet.
void TellLauncher(const LaunchEnvironment& environment, Report report);

class LauncherDoor {
 public:
  static absl::StatusOr<LauncherDoor> Open(const std::string& launcher_id);

  // Those that have come since the last call. Never blocks.
  std::vector<Report> Take();
  // Whether any worker has come. Those of earlier releases say nothing.
  bool WasKnockedAt();

 private:
  Descriptor listener_;
  std::list<Connection> callers_;
  bool knocked_at_ = false;
};

}  // namespace lockstep::comm

#endif  // COMM_CONTROL_LAUNCHER_DOOR_H_
