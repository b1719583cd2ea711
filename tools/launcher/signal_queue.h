#ifndef TOOLS_LAUNCHER_SIGNAL_QUEUE_H_
#define TOOLS_LAUNCHER_SIGNAL_QUEUE_H_

#include <csignal>
#include <optional>

#include "tools/launcher/process.h"

namespace lockstep::tools {

// Catches SIGINT, SIGTERM and SIGCHLD while it exists. One at a time.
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

  // The next SIGINT or SIGTERM. Returns early with nothing when a child ends or stops.
  std::optional<Signal> Wait(double seconds);

 private:
  static constexpr int kCaught[] = {SIGINT, SIGTERM, SIGCHLD};

  Pipe pipe_;
  struct sigaction previous_[std::size(kCaught)];
};

}  // namespace lockstep::tools

#endif  // TOOLS_LAUNCHER_SIGNAL_QUEUE_H_
