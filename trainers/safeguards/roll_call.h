#ifndef TRAINERS_SAFEGUARDS_ROLL_CALL_H_
#define TRAINERS_SAFEGUARDS_ROLL_CALL_H_

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "comm/job.h"
#include "trainers/safeguards/recovery.h"

// The changes that an elastic run makes between two steps.
namespace lockstep::trainers {

// Whether this rank knows of a reason for CallRoll.
bool WantsRollCall(const comm::Job& job);

// Withdraws from the job on account of the stop signal that has come, and returns that.
int LeaveOnSignal(comm::Job& job);

// Lets ranks with a stop signal leave, and takes newcomers in. With too few nodes it calls `checkpoint`, and waits for
// more for up to `timeout` seconds. Returns the signal that stops rank 0 and so the run, or that this rank has left on,
// or 0. All ranks call it, and a newcomer as soon as it is in.
absl::StatusOr<int> CallRoll(comm::Job& job, Recovery& recovery, double timeout,
                             absl::FunctionRef<absl::Status()> checkpoint);

}  // namespace lockstep::trainers

#endif  // TRAINERS_SAFEGUARDS_ROLL_CALL_H_
