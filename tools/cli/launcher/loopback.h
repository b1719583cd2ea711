#ifndef TOOLS_CLI_LAUNCHER_LOOPBACK_H_
#define TOOLS_CLI_LAUNCHER_LOOPBACK_H_

#include <sys/types.h>

namespace lockstep::tools {

// Moves the sockets on which `child` listens at all interfaces to loopback, under new port numbers. For mpirun, which
// opens two for its daemons even when it has none, and has no setting against it. Does nothing before Linux 5.6, or
// where a sandbox forbids pidfd_getfd.
void MoveListenersToLoopback(pid_t child);

}  // namespace lockstep::tools

#endif  // TOOLS_CLI_LAUNCHER_LOOPBACK_H_
