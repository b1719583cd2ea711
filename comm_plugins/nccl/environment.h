// What NCCL needs of the process's surroundings, settled before it starts.
#ifndef LOCKSTEP_COMM_PLUGINS_NCCL_ENVIRONMENT_H_
#define LOCKSTEP_COMM_PLUGINS_NCCL_ENVIRONMENT_H_

#include "comm/abi/lockstep_comm.h"
#include "comm_plugins/kit/status.h"
#include "comm_plugins/kit/store.h"

namespace lockstep::plugin::nccl {

// Sets those of NCCL's variables that Lockstep has a preference for, unless the user or the site has chosen.
void SetDefaults(const LockstepConfig& config);

// Fails on all ranks if some that share a host are walled off from each other's GPUs.
Status CheckGpusAreReachable(const LockstepConfig& config, const Store& store);

}  // namespace lockstep::plugin::nccl

#endif  // LOCKSTEP_COMM_PLUGINS_NCCL_ENVIRONMENT_H_
