#ifndef TOOLS_CLI_LAUNCHER_SUPERVISOR_H_
#define TOOLS_CLI_LAUNCHER_SUPERVISOR_H_

#include <cmath>
#include <functional>
#include <vector>

#include "comm/control/timing.h"
#include "tools/cli/launcher/process.h"
#include "tools/cli/launcher/signal_queue.h"

namespace lockstep::tools {

// A worker's exit status for bad input, or for any failure that a restart would only repeat.
inline constexpr int kExitDoNotRestart = 2;

// One attempt's workers on this node, from start to exit status. Those that are left die with it.
class Supervisor {
 public:
  struct Options {
    int first_rank = 0;
    comm::Timing timing;
    double grace = 0;  // The workers' JobOptions::grace.
    // Whether only the first worker has anything to save or say after a failure.
    bool first_keeps_records = false;
    // Whether any worker has been through the rendezvous.
    std::function<bool()> have_met;
    // Gets the local rank of the first worker to fail, if they haven't.
    std::function<void(int)> on_early_failure;
  };

  Supervisor(SignalQueue& signals, Options options) : signals_(signals), options_(std::move(options)) {}

  void Add(Process worker) { workers_.push_back(std::move(worker)); }

  // Passes signals on until the workers have ended or must be killed, and returns the status to exit with.
  int Supervise();

 private:
  void NoteExit(int index);
  void PassOn(SignalQueue::Signal signal);
  void NameSurvivors();
  std::string Name(int index) const;
  int Outcome() const;

  SignalQueue& signals_;
  const Options options_;
  std::vector<Process> workers_;
  double deadline_ = INFINITY;  // For killing those that are left.
  int stop_signal_ = 0;
  double stop_time_ = 0;
};

}  // namespace lockstep::tools

#endif  // TOOLS_CLI_LAUNCHER_SUPERVISOR_H_
