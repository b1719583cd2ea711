#include "comm_plugins/gloo/context.h"

#include <gloo/rendezvous/store.h>
#include <gloo/transport/context.h>
#include <gloo/transport/tcp/device.h>
#include <gloo/transport/unbound_buffer.h>
#include <pthread.h>
#include <sched.h>

#include <chrono>
#include <csignal>
#include <exception>
#include <mutex>
#include <stdexcept>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "comm_plugins/kit/store.h"
#include "comm_plugins/kit/waiting.h"

namespace lockstep::plugin {

using gloo::transport::UnboundBuffer;
using std::chrono::milliseconds;

// Every wait of a context passes through here, so that another thread can find the buffer to wake.
class WaitGate {
 public:
  template <typename Wait>
  bool Pass(UnboundBuffer& buffer, Wait wait) {
    const struct Leave {
      WaitGate& gate;
      ~Leave() { gate.SetWaiting(nullptr); }
    } leave{*this};
    // Gloo's collectives ignore a wait that returns false, and would go on with data that never came.
    if (!SetWaiting(&buffer) || !wait()) throw std::runtime_error("interrupted");
    return true;
  }

  void Close() {
    const std::lock_guard lock(mutex_);
    open_ = false;
    if (waiting_ == nullptr) return;
    waiting_->abortWaitRecv();
    waiting_->abortWaitSend();
  }

 private:
  bool SetWaiting(UnboundBuffer* buffer) {
    const std::lock_guard lock(mutex_);
    waiting_ = buffer;
    return open_;
  }

  std::mutex mutex_;
  UnboundBuffer* waiting_ = nullptr;
  bool open_ = true;
};

namespace {

class GatedBuffer final : public UnboundBuffer {
 public:
  GatedBuffer(std::unique_ptr<UnboundBuffer> inner, WaitGate& gate)
      : UnboundBuffer(inner->ptr, inner->size), inner_(std::move(inner)), gate_(gate) {}

  bool waitRecv(int* rank, milliseconds) override {
    return gate_.Pass(*inner_, [&] { return inner_->waitRecv(rank, kDecade); });
  }
  bool waitSend(int* rank, milliseconds) override {
    return gate_.Pass(*inner_, [&] { return inner_->waitSend(rank, kDecade); });
  }
  void abortWaitRecv() override { inner_->abortWaitRecv(); }
  void abortWaitSend() override { inner_->abortWaitSend(); }
  void send(int rank, uint64_t slot, size_t offset, size_t bytes) override { inner_->send(rank, slot, offset, bytes); }
  void recv(int rank, uint64_t slot, size_t offset, size_t bytes) override { inner_->recv(rank, slot, offset, bytes); }
  void recv(std::vector<int> ranks, uint64_t slot, size_t offset, size_t bytes) override {
    inner_->recv(std::move(ranks), slot, offset, bytes);
  }

 private:
  std::unique_ptr<UnboundBuffer> inner_;
  WaitGate& gate_;
};

// Gates every buffer, also those that Gloo's collectives make for themselves.
class GatedTransport final : public gloo::transport::Context {
 public:
  GatedTransport(std::shared_ptr<Context> inner, std::shared_ptr<WaitGate> gate)
      : Context(inner->rank, inner->size), inner_(std::move(inner)), gate_(std::move(gate)) {}

  std::unique_ptr<gloo::transport::Pair>& getPair(int peer) override { return inner_->getPair(peer); }
  std::unique_ptr<gloo::transport::Pair>& createPair(int peer) override { return inner_->createPair(peer); }
  std::unique_ptr<UnboundBuffer> createUnboundBuffer(void* data, size_t bytes) override {
    return std::make_unique<GatedBuffer>(inner_->createUnboundBuffer(data, bytes), *gate_);
  }

 private:
  std::shared_ptr<Context> inner_;
  std::shared_ptr<WaitGate> gate_;
};

class StoreAdapter final : public gloo::rendezvous::Store {
 public:
  explicit StoreAdapter(plugin::Store store) : store_(store) {}

  void set(const std::string& key, const std::vector<char>& value) override { Require(store_.Set(key, value)); }
  std::vector<char> get(const std::string& key) override {
    std::vector<char> value;
    Require(store_.Get(key, value));
    return value;
  }
  void wait(const std::vector<std::string>& keys) override {
    for (const std::string& key : keys) get(key);
  }
  void wait(const std::vector<std::string>& keys, const milliseconds&) override { wait(keys); }

  const Status& failure() const { return failure_; }

 private:
  void Require(Status status) {
    if (status.ok()) return;
    failure_ = std::move(status);
    throw std::runtime_error(failure_.message);
  }

  plugin::Store store_;
  Status failure_;
};

// The device starts Gloo's I/O thread, which inherits the settings of the thread that makes it.
std::shared_ptr<gloo::transport::Device> MakeDevice(const LockstepConfig& config) {
  gloo::transport::tcp::attr where;
  where.hostname = config.address;
  if (where.hostname.empty()) where.iface = config.interface_name;
  std::shared_ptr<gloo::transport::Device> device;
  std::exception_ptr failure;
  std::thread([&] {
    // The I/O thread spins while a connection's lock is taken. If its wake-up may preempt the very thread that holds
    // the lock, it spins for a whole time slice, milliseconds per collective. A batch thread doesn't preempt.
    const sched_param priority = {};
    pthread_setschedparam(pthread_self(), SCHED_BATCH, &priority);
    sigset_t all;
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, nullptr);
    try {
      device = gloo::transport::tcp::CreateDevice(where);
    } catch (...) {
      failure = std::current_exception();
    }
  }).join();
  if (failure) std::rethrow_exception(failure);
  return device;
}

// Gloo takes the store as a shared_ptr since 2025, and by reference before.
template <typename Context>
void ConnectFullMesh(Context& context, const std::shared_ptr<gloo::rendezvous::Store>& store,
                     std::shared_ptr<gloo::transport::Device> device) {
  if constexpr (requires { context.connectFullMesh(*store, device); }) {
    context.connectFullMesh(*store, device);
  } else {
    context.connectFullMesh(store, device);
  }
}

}  // namespace

GlooContext::GlooContext(int rank, int size) : Context(rank, size), gate_(std::make_shared<WaitGate>()) {}

Status GlooContext::Connect(const LockstepConfig& config) {
  const Clock::time_point deadline = DeadlineIn(config.timeout_ms);
  const auto store = std::make_shared<StoreAdapter>(Store(*config.store, deadline));
  try {
    // Gloo gives a connection five times its time-out.
    setTimeout(milliseconds(MillisecondsUntil(deadline) / 5 + 1));
    ConnectFullMesh(*this, store, MakeDevice(config));
    // A rank that went on and closed its connections would fail the set-up of a peer that has yet to look at them.
    store->set("connected_" + std::to_string(rank), {});
    for (int peer = 0; peer < size; ++peer) store->get("connected_" + std::to_string(peer));
  } catch (const std::exception& exception) {
    PLUGIN_RETURN_IF_ERROR(store->failure());
    return {Clock::now() >= deadline ? LOCKSTEP_TIMED_OUT : LOCKSTEP_FAILED,
            std::string("Gloo could not connect the ranks: ") + exception.what() +
                "\nName a network interface that all hosts can reach with --interface, and check their firewalls."};
  }
  transportContext_ = std::make_shared<GatedTransport>(transportContext_, gate_);
  return {};
}

void GlooContext::Interrupt() { gate_->Close(); }

}  // namespace lockstep::plugin
