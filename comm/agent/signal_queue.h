#ifndef COMM_AGENT_SIGNAL_QUEUE_H_
#define COMM_AGENT_SIGNAL_QUEUE_H_

#include <csignal>
#include <map>
#include <optional>

#include "base/stop_signals.h"
#include "comm/agent/process.h"

namespace lockstep::comm {

// Catches kStopSignals and SIGCHLD while it exists. One at a time.
class SignalQueue {
 public:
  struct Signal {
    int number;
    bool from_terminal;  // Then it went to the children too.
  };

  // `pipe` must be non-blocking.
  explicit SignalQueue(Pipe pipe);
  SignalQueue(const SignalQueue&) = delete;
  ~SignalQueue();

  // The next of kStopSignals. Returns early with nothing when a child ends or stops.
  std::optional<Signal> Wait(double seconds);

 private:
  Pipe pipe_;
  std::map<int, struct sigaction> previous_;
};

}  // namespace lockstep::comm

#endif  // COMM_AGENT_SIGNAL_QUEUE_H_
