// A communicator for host memory, over a library that offers blocking collectives.
#ifndef LOCKSTEP_COMM_PLUGINS_KIT_HOST_COMM_H_
#define LOCKSTEP_COMM_PLUGINS_KIT_HOST_COMM_H_

#include <cstddef>
#include <memory>
#include <span>

#include "comm/abi/lockstep_comm.h"
#include "comm_plugins/kit/plugin.h"
#include "comm_plugins/kit/status.h"

namespace lockstep::plugin {

struct Message {
  int peer;
  std::byte* data;
  size_t size;
};

// Each call blocks, without a time limit, and may throw. No two run at once, and none follows a failure. None is empty
// or has only one rank.
class Transport {
 public:
  virtual ~Transport() = default;

  virtual Status AllReduce(const Collective& collective) = 0;
  virtual Status Broadcast(const Collective& collective) = 0;
  // Moves all of these at once. None is empty or to this rank, and a peer appears at most once on each side.
  virtual Status Exchange(std::span<const Message> sends, std::span<const Message> receives) = 0;
  virtual Status Barrier() = 0;
  // Makes the running call, or else the next, fail promptly. Called from any thread.
  virtual void Interrupt() = 0;
};

// Runs blocking collectives on the caller's thread, and the others in order on a thread of its own.
std::unique_ptr<LockstepComm> MakeHostComm(const LockstepConfig& config, std::unique_ptr<Transport> transport);

}  // namespace lockstep::plugin

#endif  // LOCKSTEP_COMM_PLUGINS_KIT_HOST_COMM_H_
