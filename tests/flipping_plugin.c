/* A test double: the example plugin, which flips one bit that rank 0 receives in its fifth all-to-all. */
#include "comm/abi/lockstep_comm.h"

const LockstepPlugin* lockstep_example_plugin(void);

static LockstepCode Flip(LockstepComm* comm, const void* send, const LockstepRegion* to, void* receive,
                         const LockstepRegion* from, const LockstepCall* call, LockstepError* error) {
  static int calls = 0;
  const LockstepCode code = lockstep_example_plugin()->all_to_all(comm, send, to, receive, from, call, error);
  /* The sign of a float. */
  if (++calls == 5 && from[1].size > 0) ((unsigned char*)receive)[from[1].offset + 3] ^= 0x80;
  return code;
}

const LockstepPlugin* lockstep_comm_plugin(void) {
  static LockstepPlugin table;
  table = *lockstep_example_plugin();
  table.all_to_all = Flip;
  return &table;
}
