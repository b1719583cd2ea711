#include "comm/agent/signal_queue.h"

#include <poll.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <utility>

namespace lockstep::comm {
namespace {

std::atomic<int> queue_writer = -1;

void Enqueue(int number, siginfo_t* info, void* /*context*/) {
  const int saved = errno;
  const SignalQueue::Signal signal{number, info->si_code == SI_KERNEL};
  [[maybe_unused]] const ssize_t written = write(queue_writer, &signal, sizeof(signal));
  errno = saved;
}

}  // namespace

SignalQueue::SignalQueue(Pipe pipe) : pipe_(std::move(pipe)) {
  queue_writer = pipe_.writer.get();
  struct sigaction action{};
  action.sa_sigaction = Enqueue;
  action.sa_flags = SA_SIGINFO | SA_RESTART;
  for (const int number : kStopSignals) sigaction(number, &action, &previous_[number]);
  sigaction(SIGCHLD, &action, &previous_[SIGCHLD]);
}

SignalQueue::~SignalQueue() {
  for (const auto& [number, action] : previous_) sigaction(number, &action, nullptr);
}

std::optional<SignalQueue::Signal> SignalQueue::Wait(double seconds) {
  pollfd interest{.fd = pipe_.reader.get(), .events = POLLIN};
  poll(&interest, 1, static_cast<int>(seconds * 1000));
  for (Signal signal{}; read(pipe_.reader.get(), &signal, sizeof(signal)) > 0;) {
    if (signal.number != SIGCHLD) return signal;
  }
  return std::nullopt;
}

}  // namespace lockstep::comm
