// Gloo's own collectives, on a context of their own.
#include <gloo/allgather.h>
#include <gloo/allreduce.h>
#include <gloo/alltoall.h>
#include <gloo/barrier.h>
#include <gloo/broadcast.h>
#include <gloo/math.h>
#include <gloo/rendezvous/context.h>
#include <gloo/rendezvous/store.h>
#include <gloo/transport/tcp/device.h>

#include <cstdio>
#include <memory>
#include <stdexcept>
#include <string>
#include <vector>

#include "tools/cli/bench/direct.h"

struct LockstepComm {
  std::shared_ptr<gloo::rendezvous::Context> context;
};

namespace lockstep::tools {
namespace {

LockstepComm world;

class HostStore final : public gloo::rendezvous::Store {
 public:
  explicit HostStore(const LockstepConfig& config) : store_(*config.store), timeout_ms_(config.timeout_ms) {}

  void set(const std::string& key, const std::vector<char>& value) override {
    Check(store_.set(store_.context, key.c_str(), value.data(), value.size(), timeout_ms_, &error_));
  }
  std::vector<char> get(const std::string& key) override {
    uint64_t size = 0;
    Check(store_.get(store_.context, key.c_str(), nullptr, 0, &size, timeout_ms_, &error_));
    std::vector<char> value(size);
    Check(store_.get(store_.context, key.c_str(), value.data(), size, &size, timeout_ms_, &error_));
    return value;
  }
  // get waits by itself.
  void wait(const std::vector<std::string>& /*keys*/) override {}
  void wait(const std::vector<std::string>& /*keys*/, const std::chrono::milliseconds& /*timeout*/) override {}

 private:
  void Check(LockstepCode code) const {
    if (code != LOCKSTEP_OK) throw std::runtime_error(error_.message);
  }

  const LockstepStore& store_;
  int64_t timeout_ms_;
  LockstepError error_{};
};

template <typename Body>
LockstepCode Catching(LockstepError* error, Body body) {
  try {
    body();
    return LOCKSTEP_OK;
  } catch (const std::exception& exception) {
    snprintf(error->message, sizeof(error->message), "%s", exception.what());
    return LOCKSTEP_FAILED;
  }
}

// Gloo's releases differ in how they take the store.
void Connect(auto& context, const std::shared_ptr<HostStore>& store, std::shared_ptr<gloo::transport::Device> device) {
  if constexpr (requires { context.connectFullMesh(store, device); }) {
    context.connectFullMesh(store, device);
  } else {
    context.connectFullMesh(*store, device);
  }
}

LockstepCode Create(const LockstepConfig* config, LockstepComm** comm, LockstepError* error) {
  *comm = &world;
  return Catching(error, [&] {
    world.context = std::make_shared<gloo::rendezvous::Context>(config->rank, config->size);
    Connect(*world.context, std::make_shared<HostStore>(*config), gloo::transport::tcp::CreateDevice(config->address));
  });
}

void Call(const DirectCall& call) {
  auto* send = static_cast<char*>(call.send);
  auto* receive = static_cast<char*>(call.receive);
  if (call.collective == Collective::kAllReduce) {
    gloo::AllreduceOptions options(world.context);
    options.setOutput(static_cast<float*>(call.receive), call.size / sizeof(float));
    options.setReduceFunction(
        [](void* sum, const void* a, const void* b, size_t n) { gloo::sum<float>(sum, a, b, n); });
    gloo::allreduce(options);
  } else if (call.collective == Collective::kBroadcast) {
    gloo::BroadcastOptions options(world.context);
    options.setOutput(receive, call.size);
    options.setRoot(call.root);
    gloo::broadcast(options);
  } else if (call.collective == Collective::kAllGather) {
    gloo::AllgatherOptions options(world.context);
    options.setInput(send, call.size / world.context->size);
    options.setOutput(receive, call.size);
    gloo::allgather(options);
  } else if (call.collective == Collective::kAllToAll) {
    gloo::AlltoallOptions options(world.context);
    options.setInput(send, call.size);
    options.setOutput(receive, call.size);
    gloo::alltoall(options);
  } else {
    gloo::BarrierOptions options(world.context);
    gloo::barrier(options);
  }
}

LockstepCode Run(const DirectCall& call, int times, LockstepError* error) {
  return Catching(error, [&] {
    for (int i = 0; i < times; ++i) Call(call);
  });
}

}  // namespace

const DirectLibrary lockstep_direct = {Create, [](LockstepComm* comm) { comm->context.reset(); }, Run};

}  // namespace lockstep::tools
