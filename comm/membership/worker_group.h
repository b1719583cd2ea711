#ifndef COMM_MEMBERSHIP_WORKER_GROUP_H_
#define COMM_MEMBERSHIP_WORKER_GROUP_H_

#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "comm/membership/protocol.h"

namespace lockstep::comm {

// A worker's exit status for bad input, or for any failure that a restart would only repeat.
inline constexpr int kExitDoNotRestart = 2;

// What a node has left. It outlasts the attempts.
struct Resources {
  std::set<int> local_ranks;  // And so GPUs.
  int restarts = 0;           // Of --max-restarts.
  std::string address;        // At which other nodes have reached it.
};

// How an attempt has ended on one node.
struct Outcome {
  int status = 1;
  bool signalled = false;  // The agent itself was told to stop.
  bool outage = false;     // An elastic job failed only as a rank or a link was lost.
  bool would_recur = false;
  bool expelled = false;  // The audit has convicted a worker.
  bool saved = false;     // The run has new steps in a checkpoint.
};

// The workers of one attempt on one node. Each reports what the Membership has told it, and from that and its exit this
// decides what the agent does about it. It touches no socket, clock or process. Times are in seconds.
class WorkerGroup {
 public:
  struct Options {
    Elasticity elasticity = Elasticity::kNone;
    bool leads = false;  // Whether the node has rank 0.
    bool one_host = false;
    double timeout = 0;
  };
  enum class Role { kLeader, kFounder, kNewcomer };
  struct Exit {
    std::optional<int> status;  // Nothing if a signal ended the process.
    int stop_signal = 0;        // The one on which it stopped, tidily or not.
  };
  enum class Action {
    kCount,    // Its exit status is part of the attempt's.
    kForget,   // The job goes on without it.
    kRejoin,   // It is started again, as a newcomer.
    kReplace,  // The same, at the cost of a restart.
  };

  // `resources` outlives it.
  WorkerGroup(Options options, Resources& resources) : options_(options), resources_(resources) {}

  void OnStart(int local_rank, Role role, double now);
  // Returns whether the job has failed for want of a rank, which may be too frozen to end.
  bool OnReport(const Report& report);
  Action OnExit(int local_rank, Exit exit, double now);
  void OnStopSignal() { outcome_.signalled = true; }
  // Another node leads, or the run has finished elsewhere.
  void OnJobGone() { state_ = State::kEnding; }
  // Returns the workers to kill, as they would wait for a job that is over, and forgets them.
  std::vector<int> OnTick(double now);

  bool any_has_met() const { return any_has_met_; }
  bool any_in_job() const;
  bool job_is_lost() const { return state_ == State::kEnding; }
  // `status` sums up the workers that count.
  Outcome Conclude(int status) const;

 private:
  enum class State {
    kRunning,
    kFinishing,  // A worker has exited with 0.
    kEnding,     // The job has failed, or is bound to.
  };
  // Why a worker has ended.
  enum class Cause {
    kFinished,
    kFailedAfterJob,
    kNeverCame,
    kCrashed,
    kStopped,
    kLeft,
    kExpelled,
    kDropped,  // The job went on without it.
    kLostJob,  // The job failed, or could not be found, for want of a rank or a link.
    kJobFailed,
  };
  struct Worker {
    Role role;
    double started;
    bool was_admitted = false;
    std::optional<Report> last_word;  // kWithdrew, kEnded or kFailed.
  };

  static Cause CauseOf(const Worker& worker, Exit exit);
  bool JobOutlives(const Worker& worker) const;
  bool WantsToRejoin(const Worker& worker, Cause cause, Exit exit, double now) const;

  const Options options_;
  Resources& resources_;
  State state_ = State::kRunning;
  std::optional<double> not_running_since_;
  std::map<int, Worker> workers_;  // Those that run, by local rank.
  bool any_has_met_ = false;
  std::set<Cause> fatal_causes_;
  std::optional<int> forgotten_status_;  // Of the last worker that the job went on without.
  Outcome outcome_;
};

}  // namespace lockstep::comm

#endif  // COMM_MEMBERSHIP_WORKER_GROUP_H_
