/* A test double: the example plugin with the fault that the variable FAULT names. */
#include <stdlib.h>
#include <string.h>

#include "comm/abi/lockstep_comm.h"

const LockstepPlugin* lockstep_example_plugin(void);

static LockstepCode ReduceAsFloat(LockstepComm* comm, const void* send, void* receive, uint64_t count,
                                  LockstepDataType type, LockstepReduceOp op, const LockstepCall* call,
                                  LockstepError* error) {
  if (type == LOCKSTEP_I32) type = LOCKSTEP_F32;
  return lockstep_example_plugin()->all_reduce(comm, send, receive, count, type, op, call, error);
}

static void Crash(LockstepComm* comm) {
  (void)comm;
  abort();
}

const LockstepPlugin* lockstep_comm_plugin(void) {
  static LockstepPlugin table;
  table = *lockstep_example_plugin();
  const char* const fault = getenv("FAULT");
  if (strcmp(fault, "type") == 0) table.all_reduce = ReduceAsFloat;
  if (strcmp(fault, "crash") == 0) table.destroy = Crash;
  if (strcmp(fault, "hole") == 0) table.barrier = NULL;
  if (strcmp(fault, "version") == 0) table.version_major = 2;
  return &table;
}
