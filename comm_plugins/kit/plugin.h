// What a plugin made with the kit defines. The kit supplies the table, checks arguments and stops exceptions.
#ifndef LOCKSTEP_COMM_PLUGINS_KIT_PLUGIN_H_
#define LOCKSTEP_COMM_PLUGINS_KIT_PLUGIN_H_

#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

#include "comm/abi/lockstep_comm.h"
#include "comm_plugins/kit/status.h"
#include "comm_plugins/kit/waiting.h"

namespace lockstep::plugin {

// One call of the ABI, its arguments checked.
struct Collective {
  enum class Kind { kAllReduce, kBroadcast, kAllGather, kAllToAll, kBarrier };

  Kind kind;
  const std::byte* send = nullptr;
  std::byte* receive = nullptr;  // Also a broadcast's buffer.
  uint64_t count = 0;            // Elements of `type`; one rank's, in an all-gather.
  LockstepDataType type = LOCKSTEP_U8;
  LockstepReduceOp op = LOCKSTEP_SUM;
  int root = 0;
  // By rank. An all-gather has them too, so that it can be run as an all-to-all.
  std::vector<LockstepRegion> to;
  std::vector<LockstepRegion> from;
};

}  // namespace lockstep::plugin

struct LockstepWork {
  virtual ~LockstepWork() = default;
};

// Each method has the contract of the ABI's function of that name.
struct LockstepComm {
  using Status = lockstep::plugin::Status;

  explicit LockstepComm(const LockstepConfig& config) : rank(config.rank), size(config.size) {}
  virtual ~LockstepComm() = default;

  virtual Status Run(lockstep::plugin::Collective collective, const LockstepCall& call) = 0;
  virtual Status Wait(LockstepWork& work, lockstep::plugin::Clock::time_point deadline) = 0;
  virtual Status StreamWait(LockstepWork& work, void* stream) = 0;
  virtual void Abort() = 0;

  const int rank;
  const int size;
};

namespace lockstep::plugin {

const LockstepInfo& Describe();
Status Create(const LockstepConfig& config, std::unique_ptr<LockstepComm>& comm);
Status Shutdown();

}  // namespace lockstep::plugin

#endif  // LOCKSTEP_COMM_PLUGINS_KIT_PLUGIN_H_
