#ifndef TOOLS_CLI_BENCH_DIRECT_H_
#define TOOLS_CLI_BENCH_DIRECT_H_

#include <cstddef>

#include "comm/abi/lockstep_comm.h"

namespace lockstep::tools {

enum class Collective { kAllReduce, kBroadcast, kAllGather, kAllToAll, kBarrier };

// `size` bytes are reduced (as floats, summed) or broadcast in `receive`, or are what `receive` gets from all ranks
// together.
struct DirectCall {
  Collective collective;
  void* send;
  void* receive;
  size_t size;
  int root;
};

// What libdirect_NAME.so exports as `lockstep_direct`: the library behind plugin NAME, called as its own examples call
// it. The first two are as in a plugin's table. There is one communicator a process.
struct DirectLibrary {
  decltype(LockstepPlugin::create) create;
  decltype(LockstepPlugin::destroy) destroy;
  // Makes the call `times` times.
  LockstepCode (*run)(const DirectCall& call, int times, LockstepError* error);
};

extern "C" const DirectLibrary lockstep_direct;

}  // namespace lockstep::tools

#endif  // TOOLS_CLI_BENCH_DIRECT_H_
