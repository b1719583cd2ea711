// A Gloo context whose collectives wait without limit, yet can be interrupted. Gloo by itself offers neither.
#ifndef LOCKSTEP_COMM_PLUGINS_GLOO_CONTEXT_H_
#define LOCKSTEP_COMM_PLUGINS_GLOO_CONTEXT_H_

#include <gloo/rendezvous/context.h>

#include <memory>

#include "comm/abi/lockstep_comm.h"
#include "comm_plugins/kit/status.h"

namespace lockstep::plugin {

class WaitGate;

class GlooContext final : public gloo::rendezvous::Context {
 public:
  GlooContext(int rank, int size);

  // Connects to every other rank over TCP.
  Status Connect(const LockstepConfig& config);

  // Makes the running wait, and every later one, throw. Any thread may call it.
  void Interrupt();

 private:
  std::shared_ptr<WaitGate> gate_;
};

}  // namespace lockstep::plugin

#endif  // LOCKSTEP_COMM_PLUGINS_GLOO_CONTEXT_H_
