#include "comm_plugins/kit/host_comm.h"

#include <condition_variable>
#include <cstdint>
#include <cstring>
#include <deque>
#include <exception>
#include <mutex>
#include <thread>
#include <utility>
#include <vector>

#include "comm_plugins/kit/reduce.h"
#include "comm_plugins/kit/waiting.h"

namespace lockstep::plugin {
namespace {

void Copy(const std::byte* from, std::byte* to, size_t bytes) {
  if (bytes > 0 && from != to) std::memcpy(to, from, bytes);
}

// Collectives finish in order, so a place in the queue is all that a handle needs.
struct Ticket final : LockstepWork {
  uint64_t number = 0;
};

class HostComm final : public LockstepComm {
 public:
  HostComm(const LockstepConfig& config, std::unique_ptr<Transport> transport)
      : LockstepComm(config), timeout_ms_(config.timeout_ms), transport_(std::move(transport)) {}

  ~HostComm() override {
    if (!WaitFor(queued_, DeadlineIn(timeout_ms_)).ok()) Abort();
    Break(Aborted());
    if (worker_.joinable()) worker_.join();
  }

  Status Run(Collective collective, const LockstepCall& call) override {
    return call.work == nullptr ? RunHere(collective) : Enqueue(std::move(collective), *call.work);
  }

  Status Wait(LockstepWork& work, Clock::time_point deadline) override {
    return WaitFor(static_cast<Ticket&>(work).number, deadline);
  }

  Status StreamWait(LockstepWork& work, void*) override { return Wait(work, DeadlineIn(LOCKSTEP_FOREVER)); }

  void Abort() override {
    Break(Aborted());
    transport_->Interrupt();
  }

 private:
  Status RunHere(const Collective& collective) {
    {
      std::unique_lock lock(mutex_);
      progress_.wait(lock, [&] { return finished_ == queued_ || !failure_.ok(); });
      PLUGIN_RETURN_IF_ERROR(failure_);
    }
    Status status = Execute(collective);
    if (status.ok()) return status;
    Break(std::move(status));
    return failure_;
  }

  Status Enqueue(Collective collective, LockstepWork*& work) {
    auto ticket = std::make_unique<Ticket>();
    if (!worker_.joinable()) worker_ = std::thread([this] { Serve(); });
    {
      const std::lock_guard lock(mutex_);
      PLUGIN_RETURN_IF_ERROR(failure_);
      queue_.push_back(std::move(collective));
      ticket->number = ++queued_;
    }
    arrival_.notify_one();
    work = ticket.release();
    return {};
  }

  Status WaitFor(uint64_t number, Clock::time_point deadline) {
    std::unique_lock lock(mutex_);
    while (finished_ < number) {
      PLUGIN_RETURN_IF_ERROR(failure_);
      if (Clock::now() >= deadline) return {LOCKSTEP_PENDING};
      progress_.wait_until(lock, deadline);
    }
    return {};
  }

  // Keeps the first failure, the cause of any later one. Once set, failure_ never changes.
  void Break(Status cause) {
    const std::lock_guard lock(mutex_);
    if (failure_.ok()) failure_ = std::move(cause);
    arrival_.notify_all();
    progress_.notify_all();
  }

  void Serve() {
    while (true) {
      std::unique_lock lock(mutex_);
      arrival_.wait(lock, [&] { return !queue_.empty() || !failure_.ok(); });
      if (!failure_.ok()) return;
      const Collective collective = std::move(queue_.front());
      queue_.pop_front();
      lock.unlock();
      if (Status status = Execute(collective); !status.ok()) return Break(std::move(status));
      lock.lock();
      if (failure_.ok()) ++finished_;
      lock.unlock();
      progress_.notify_all();
    }
  }

  Status Execute(const Collective& collective) try {
    const bool local = size == 1 || collective.count == 0;
    switch (collective.kind) {
      case Collective::Kind::kAllReduce:
        if (!local) return transport_->AllReduce(collective);
        Copy(collective.send, collective.receive, collective.count * ElementSize(collective.type));
        return {};
      case Collective::Kind::kBroadcast:
        return local ? Status() : transport_->Broadcast(collective);
      case Collective::Kind::kBarrier:
        return size == 1 ? Status() : transport_->Barrier();
      default:
        return Exchange(collective);
    }
  } catch (const std::exception& exception) {
    return {LOCKSTEP_FAILED, exception.what()};
  }

  // Straight from the sender's buffer to the receiver's. Each rank starts with its neighbour, so no rank is swamped.
  Status Exchange(const Collective& collective) {
    sends_.clear();
    receives_.clear();
    auto* const send = const_cast<std::byte*>(collective.send);
    for (int distance = 1; distance < size; ++distance) {
      const int next = (rank + distance) % size;
      const int previous = (rank + size - distance) % size;
      const LockstepRegion to = collective.to[next];
      const LockstepRegion from = collective.from[previous];
      if (to.size > 0) sends_.push_back({next, send + to.offset, to.size});
      if (from.size > 0) receives_.push_back({previous, collective.receive + from.offset, from.size});
    }
    Copy(send + collective.to[rank].offset, collective.receive + collective.from[rank].offset,
         collective.to[rank].size);
    return sends_.empty() && receives_.empty() ? Status() : transport_->Exchange(sends_, receives_);
  }

  const int64_t timeout_ms_;
  const std::unique_ptr<Transport> transport_;
  std::vector<Message> sends_;
  std::vector<Message> receives_;
  std::thread worker_;

  std::mutex mutex_;  // Guards the rest.
  std::condition_variable arrival_;
  std::condition_variable progress_;
  std::deque<Collective> queue_;
  uint64_t queued_ = 0;
  uint64_t finished_ = 0;
  Status failure_;
};

}  // namespace

std::unique_ptr<LockstepComm> MakeHostComm(const LockstepConfig& config, std::unique_ptr<Transport> transport) {
  return std::make_unique<HostComm>(config, std::move(transport));
}

}  // namespace lockstep::plugin
