// A plugin's errors. Plugins link no abseil, so that they load beside any host's.
#ifndef LOCKSTEP_COMM_PLUGINS_KIT_STATUS_H_
#define LOCKSTEP_COMM_PLUGINS_KIT_STATUS_H_

#include <string>

#include "comm/abi/lockstep_comm.h"

namespace lockstep::plugin {

struct [[nodiscard]] Status {
  LockstepCode code = LOCKSTEP_OK;
  std::string message;

  bool ok() const { return code == LOCKSTEP_OK; }
};

inline Status Aborted() { return {LOCKSTEP_ABORTED, "the communicator was aborted."}; }

}  // namespace lockstep::plugin

#define PLUGIN_RETURN_IF_ERROR(expression)                                             \
  do {                                                                                 \
    if (::lockstep::plugin::Status result = (expression); !result.ok()) return result; \
  } while (false)

#endif  // LOCKSTEP_COMM_PLUGINS_KIT_STATUS_H_
