// Element-wise reductions, for libraries that leave some or all of them to their caller.
#ifndef LOCKSTEP_COMM_PLUGINS_KIT_REDUCE_H_
#define LOCKSTEP_COMM_PLUGINS_KIT_REDUCE_H_

#include <cstddef>

#include "comm/abi/lockstep_comm.h"

namespace lockstep::plugin {

size_t ElementSize(LockstepDataType type);

// out[i] = a[i] op b[i]. `out` may be `a` or `b`. Integers wrap; 16-bit floats round to nearest, ties to even.
void Reduce(LockstepDataType type, LockstepReduceOp op, void* out, const void* a, const void* b, size_t count);

}  // namespace lockstep::plugin

#endif  // LOCKSTEP_COMM_PLUGINS_KIT_REDUCE_H_
