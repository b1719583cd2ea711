#ifndef COMM_AGENT_AGENT_H_
#define COMM_AGENT_AGENT_H_

#include "absl/status/statusor.h"
#include "comm/agent/launch_plan.h"
#include "comm/agent/supervisor.h"

namespace lockstep::comm {

// Runs this node's workers, restarting them as the plan allows, and returns the status to exit with: 0, 1,
// kExitDoNotRestart, or 128 plus the signal that stopped them. Workers print their own errors, and only bad input
// comes back as one.
//
// They are this process's children, with its standard streams, also with mpirun, and die if it does. kStopSignals
// are passed on, so a worker may get one twice; a second Ctrl-C kills them. Call it on the main thread.
absl::StatusOr<int> LaunchWorkers(const LaunchPlan& plan);

}  // namespace lockstep::comm

#endif  // COMM_AGENT_AGENT_H_
