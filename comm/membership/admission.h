#ifndef COMM_MEMBERSHIP_ADMISSION_H_
#define COMM_MEMBERSHIP_ADMISSION_H_

#include <span>

#include "absl/status/status.h"
#include "comm/membership/protocol.h"

namespace lockstep::comm {

// Why the process that says `hello` can't join the job that `first` leads, or OK. `members` is by rank, with null for
// those that have not come.
//
// Nodes restart at their own pace, so a clash may pass: kAborted means that rank 0 is yet to restart, and the process
// should try again; kUnavailable that the process's own launcher is yet to. Any other gives kInvalidArgument.
absl::Status CheckAdmission(const Hello& hello, const Hello& first, std::span<const Hello* const> members);

}  // namespace lockstep::comm

#endif  // COMM_MEMBERSHIP_ADMISSION_H_
