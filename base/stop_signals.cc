#include "base/stop_signals.h"

#include <unistd.h>

#include <atomic>

namespace lockstep {
namespace {

std::atomic<int> received = 0, typed = 0;

void OnSignal(int signal, siginfo_t* info, void* /*context*/) {
  // Only a second Ctrl-C from the keyboard ends the process at once. A launcher may pass the first one on.
  if (info->si_code == SI_KERNEL && ++typed > 1) _exit(128 + signal);
  received = signal;
}

}  // namespace

StopSignals::StopSignals(std::span<const int> signals) {
  received = typed = 0;
  struct sigaction action = {};
  action.sa_sigaction = OnSignal;
  action.sa_flags = SA_SIGINFO | SA_RESTART;
  for (const int signal : signals) sigaction(signal, &action, &previous_[signal]);
}

StopSignals::~StopSignals() {
  for (const auto& [signal, action] : previous_) sigaction(signal, &action, nullptr);
}

int StopSignals::Received() { return received; }

}  // namespace lockstep
