#ifndef COMM_AGENT_SUPERVISOR_H_
#define COMM_AGENT_SUPERVISOR_H_

#include <cmath>
#include <functional>
#include <list>

#include "comm/agent/process.h"
#include "comm/agent/signal_queue.h"
#include "comm/membership/timing.h"
#include "comm/membership/worker_group.h"

namespace lockstep::comm {

// Seconds on a steady clock.
double Now();

// The signal on which a worker has stopped, tidily or not, or 0.
int StopSignalOf(const Process& worker);

// The processes of one attempt on this node, from start to exit status. Those that are left die with it.
class Supervisor {
 public:
  struct Options {
    int first_rank = 0;
    bool elastic = false;
    Timing timing;
    double grace = 0;  // The workers' JobOptions::grace.
    // Whether only the first worker has anything to save or say after a failure.
    bool first_keeps_records = false;
    // Whether any worker has been through the rendezvous.
    std::function<bool()> have_met;
    // Gets the local rank of the first worker to fail, if they haven't.
    std::function<void(int)> on_early_failure;
    // These two may call the supervisor. The first gets the local rank of a worker that has ended, and says whether its
    // exit counts. The second runs several times a second.
    std::function<bool(int, const Process&)> on_exit;
    std::function<void()> on_tick;
  };

  Supervisor(SignalQueue& signals, Options options) : signals_(signals), options_(std::move(options)) {}

  void Add(Process worker, int local_rank) { workers_.push_back({std::move(worker), local_rank}); }
  // Kills a worker, and forgets it.
  void Dismiss(int local_rank);
  // Gives the workers their grace to end in.
  void ExpectTheEnd();
  // The signal that this process has had, or 0.
  int stop_signal() const { return stop_signal_; }

  // Passes signals on until the workers have ended or must be killed, and returns the status to exit with.
  int Supervise();

 private:
  struct Worker {
    Process process;
    int local_rank;
    double last_active = 0;
    bool exit_noted = false;
    bool forgotten = false;
  };

  void Watch(Worker& worker, double now);
  void NoteExit(Worker& worker);
  void PassOn(SignalQueue::Signal signal);
  void NameSurvivors();
  std::string Name(const Worker& worker) const;
  int Outcome() const;

  SignalQueue& signals_;
  const Options options_;
  std::list<Worker> workers_;
  double deadline_ = INFINITY;  // For killing those that are left.
  int stop_signal_ = 0;
  double stop_time_ = 0;
};

}  // namespace lockstep::comm

#endif  // COMM_AGENT_SUPERVISOR_H_
