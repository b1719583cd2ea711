#ifndef COMM_CONTROL_DISMISSAL_H_
#define COMM_CONTROL_DISMISSAL_H_

#include <unistd.h>

#include "base/text.h"
#include "comm/membership/protocol.h"

namespace lockstep::comm {

// Ends a newcomer that its job has no more use for. It has nothing to save, and its program must not go on as if it
// had trained.
inline void ExitIfDismissed(const Verdict& verdict) {
  if (!verdict.exit_status) return;
  PrintNote(verdict.error.message());
  _exit(*verdict.exit_status);
}

}  // namespace lockstep::comm

#endif  // COMM_CONTROL_DISMISSAL_H_
