#ifndef TOOLS_CLI_LAUNCHER_SIGNAL_QUEUE_H_
#define TOOLS_CLI_LAUNCHER_SIGNAL_QUEUE_H_

#include <csignal>
#include <map>
#include <optional>

#include "base/stop_signals.h"
#include "tools/cli/launcher/process.h"

namespace lockstep::tools {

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

}  // namespace lockstep::tools

#endif  // TOOLS_CLI_LAUNCHER_SIGNAL_QUEUE_H_
