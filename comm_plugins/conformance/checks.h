// What the suite asks of a plugin. Every rank calls each of these.
#ifndef LOCKSTEP_COMM_PLUGINS_CONFORMANCE_CHECKS_H_
#define LOCKSTEP_COMM_PLUGINS_CONFORMANCE_CHECKS_H_

#include "comm_plugins/conformance/rank.h"

namespace lockstep::conformance {

// The results of every collective, on the rank's communicator.
void CheckResults(Rank& self);

// Order, threads, streams, slow peers and bad arguments, on the rank's communicator.
void CheckBehaviour(Rank& self);

// Each of these needs fresh processes, and leaves them unfit for anything else.
void CheckAbortOfWait(Rank& self);
void CheckAbortOfBlockingCall(Rank& self);
void CheckDeadPeer(Rank& self);
void CheckFrozenPeer(Rank& self);
void CheckMissingPeer(Rank& self);
void CheckLoneProcess(Rank& self);

// A barrier on the rank's communicator.
inline Collective Barrier(const Rank& self) {
  return [&self](const LockstepCall* call, LockstepError* error) { return self.api.barrier(self.comm, call, error); };
}

}  // namespace lockstep::conformance

#endif  // LOCKSTEP_COMM_PLUGINS_CONFORMANCE_CHECKS_H_
