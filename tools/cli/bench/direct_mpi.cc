// MPI's own blocking collectives. The plugin has initialized MPI.
#include <mpi.h>

#include <climits>
#include <cstdio>

#include "tools/cli/bench/direct.h"

struct LockstepComm {
  int size;
};

namespace lockstep::tools {
namespace {

LockstepComm world;

int Call(const DirectCall& call) {
  const int size = static_cast<int>(call.size);
  const int share = size / world.size;
  switch (call.collective) {
    case Collective::kAllReduce:
      return MPI_Allreduce(MPI_IN_PLACE, call.receive, size / 4, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);
    case Collective::kBroadcast:
      return MPI_Bcast(call.receive, size, MPI_BYTE, call.root, MPI_COMM_WORLD);
    case Collective::kAllGather:
      return MPI_Allgather(call.send, share, MPI_BYTE, call.receive, share, MPI_BYTE, MPI_COMM_WORLD);
    case Collective::kAllToAll:
      return MPI_Alltoall(call.send, share, MPI_BYTE, call.receive, share, MPI_BYTE, MPI_COMM_WORLD);
    case Collective::kBarrier:
      break;
  }
  return MPI_Barrier(MPI_COMM_WORLD);
}

LockstepCode Run(const DirectCall& call, int times, LockstepError* error) {
  if (call.size > INT_MAX) return LOCKSTEP_UNSUPPORTED;
  for (int i = 0; i < times; ++i) {
    if (const int result = Call(call); result != MPI_SUCCESS) {
      snprintf(error->message, sizeof(error->message), "MPI error %d", result);
      return LOCKSTEP_FAILED;
    }
  }
  return LOCKSTEP_OK;
}

LockstepCode Create(const LockstepConfig* config, LockstepComm** comm, LockstepError* /*error*/) {
  world.size = config->size;
  *comm = &world;
  return LOCKSTEP_OK;
}

}  // namespace

const DirectLibrary lockstep_direct = {Create, [](LockstepComm*) {}, Run};

}  // namespace lockstep::tools
