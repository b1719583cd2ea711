// The Gloo plugin.
#include <dlfcn.h>
#include <gloo/allreduce.h>
#include <gloo/barrier.h>
#include <gloo/broadcast.h>
#include <gloo/config.h>
#include <pthread.h>

#include <csignal>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "comm/abi/lockstep_comm.h"
#include "comm_plugins/gloo/context.h"
#include "comm_plugins/kit/host_comm.h"
#include "comm_plugins/kit/plugin.h"
#include "comm_plugins/kit/reduce.h"
#include "comm_plugins/kit/status.h"

namespace lockstep::plugin {
namespace {

// Gloo writes to its sockets with writev, so a dead peer would end this process with SIGPIPE.
class ScopedIgnoreSigpipe {
 public:
  ScopedIgnoreSigpipe() {
    sigemptyset(&pipe_);
    sigaddset(&pipe_, SIGPIPE);
    pthread_sigmask(SIG_BLOCK, &pipe_, &before_);
  }
  ~ScopedIgnoreSigpipe() {
    if (sigismember(&before_, SIGPIPE)) return;
    const timespec no_wait = {};
    sigtimedwait(&pipe_, nullptr, &no_wait);
    pthread_sigmask(SIG_SETMASK, &before_, nullptr);
  }

 private:
  sigset_t pipe_;
  sigset_t before_;
};

// Gloo wants a type only for its size.
template <typename Element>
void SetBuffers(gloo::AllreduceOptions& options, const Collective& collective) {
  if (collective.send != collective.receive) {
    options.setInput(reinterpret_cast<Element*>(const_cast<std::byte*>(collective.send)), collective.count);
  }
  options.setOutput(reinterpret_cast<Element*>(collective.receive), collective.count);
}

class GlooTransport final : public Transport {
 public:
  explicit GlooTransport(std::shared_ptr<GlooContext> context) : context_(std::move(context)) {}

  Status AllReduce(const Collective& collective) override {
    return Call([&] {
      gloo::AllreduceOptions options(context_);
      const size_t size = ElementSize(collective.type);
      if (size == 1) SetBuffers<uint8_t>(options, collective);
      if (size == 2) SetBuffers<uint16_t>(options, collective);
      if (size == 4) SetBuffers<uint32_t>(options, collective);
      if (size == 8) SetBuffers<uint64_t>(options, collective);
      options.setReduceFunction([&](void* out, const void* a, const void* b, size_t count) {
        Reduce(collective.type, collective.op, out, a, b, count);
      });
      gloo::allreduce(options);
    });
  }

  Status Broadcast(const Collective& collective) override {
    return Call([&] {
      gloo::BroadcastOptions options(context_);
      options.setOutput(collective.receive, collective.count);
      options.setRoot(collective.root);
      gloo::broadcast(options);
    });
  }

  // Gloo's own all-to-all has no offsets, and would need the regions copied together.
  Status Exchange(std::span<const Message> sends, std::span<const Message> receives) override {
    return Call([&] {
      const uint64_t slot = gloo::Slot::build(gloo::kAlltoallSlotPrefix, 0);
      std::vector<std::unique_ptr<gloo::transport::UnboundBuffer>> incoming, outgoing;
      for (const auto& [peer, data, size] : receives) {
        incoming.emplace_back(context_->createUnboundBuffer(data, size))->recv(peer, slot);
      }
      for (const auto& [peer, data, size] : sends) {
        outgoing.emplace_back(context_->createUnboundBuffer(data, size))->send(peer, slot);
      }
      for (const auto& buffer : incoming) buffer->waitRecv();
      for (const auto& buffer : outgoing) buffer->waitSend();
    });
  }

  Status Barrier() override {
    return Call([&] {
      gloo::BarrierOptions options(context_);
      gloo::barrier(options);
    });
  }

  void Interrupt() override { context_->Interrupt(); }

 private:
  template <typename Body>
  Status Call(Body body) {
    const ScopedIgnoreSigpipe ignore_sigpipe;
    try {
      body();
      return {};
    } catch (const std::exception& exception) {
      // Tells the peers, and keeps the I/O thread from spinning on data whose buffer is gone.
      context_->closeConnections();
      return {LOCKSTEP_FAILED, std::string("Gloo failed: ") + exception.what()};
    }
  }

  std::shared_ptr<GlooContext> context_;
};

// LibTorch exports another version of Gloo, and calls that are bound to it would crash.
Status CheckBinding() {
  Dl_info bound;
  if (dladdr(reinterpret_cast<void*>(&gloo::allreduce), &bound) == 0) return {};
  if (std::string_view(bound.dli_fname).find("libtorch_cpu") == std::string_view::npos) return {};
  return {LOCKSTEP_FAILED, std::string("the Gloo plugin is bound to the Gloo inside ") + bound.dli_fname +
                               ".\nKeep \"gloo\" in the plugin's file name, or open it with RTLD_DEEPBIND."};
}

}  // namespace

const LockstepInfo& Describe() {
  static const std::string version = "Gloo " + std::to_string(GLOO_VERSION_MAJOR) + "." +
                                     std::to_string(GLOO_VERSION_MINOR) + "." + std::to_string(GLOO_VERSION_PATCH);
  static const LockstepInfo info = {sizeof info, LOCKSTEP_HOST_MEMORY | LOCKSTEP_NEEDS_STORE, "gloo", version.c_str(),
                                    ""};
  return info;
}

Status Create(const LockstepConfig& config, std::unique_ptr<LockstepComm>& comm) {
  PLUGIN_RETURN_IF_ERROR(CheckBinding());
  auto context = std::make_shared<GlooContext>(config.rank, config.size);
  PLUGIN_RETURN_IF_ERROR(context->Connect(config));
  comm = MakeHostComm(config, std::make_unique<GlooTransport>(std::move(context)));
  return {};
}

Status Shutdown() { return {}; }

}  // namespace lockstep::plugin
