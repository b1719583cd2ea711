#ifndef COMM_AGENT_PROCESS_H_
#define COMM_AGENT_PROCESS_H_

#include <sys/types.h>

#include <csignal>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "comm/launch/launch_environment.h"
#include "comm/wire/descriptor.h"

namespace lockstep::comm {

struct Pipe {
  Descriptor reader;
  Descriptor writer;

  // Children inherit neither end.
  static absl::StatusOr<Pipe> Open(int flags = 0);
};

// A child process. It doesn't outlive this object, nor the thread that started it.
class Process {
 public:
  struct Options {
    std::string program;  // Looked up in PATH unless it holds a slash.
    std::vector<std::string> argv;
    Variables variables;  // All of them.
    // If set, both its output streams go here, it has no input, and the terminal's signals don't reach it.
    std::optional<int> log;
    int signal_if_orphaned = SIGKILL;
    std::vector<int> blocked_signals;
  };

  static absl::StatusOr<Process> Start(const Options& options);
  Process(Process&& other) noexcept;
  // Kills it and waits, if it is still there.
  ~Process();

  // Never blocks.
  bool Running();
  // Returns whether it has ended.
  bool WaitFor(double seconds);
  void Signal(int number);

  pid_t pid() const { return pid_; }
  // As of the last Running.
  bool suspended() const { return suspended_; }
  std::optional<int> exit_status() const;
  std::optional<int> fatal_signal() const;

 private:
  explicit Process(pid_t pid) : pid_(pid) {}

  pid_t pid_;
  bool suspended_ = false;
  std::optional<int> wait_status_;
};

}  // namespace lockstep::comm

#endif  // COMM_AGENT_PROCESS_H_
