#ifndef COMM_JOB_H_
#define COMM_JOB_H_

#include <chrono>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "comm/communicator.h"
#include "comm/launch/launch_environment.h"
#include "comm/membership/change.h"
#include "comm/plugin.h"

namespace lockstep::comm {

// The JobOptions::grace of a user's own program, which may want to save its state.
inline constexpr std::chrono::seconds kProgramGrace(30);

struct JobOptions {
  // The network interface for the plugins. Empty means the one that routes to rank 0, or loopback on one host.
  std::string interface;
  // How long ranks wait for each other to join, and the time within which a frozen rank or a cut link ends the job.
  // A rank that is only slow never runs into it. Once the ranks have met, rank 0's counts for all.
  std::chrono::duration<double> timeout = std::chrono::seconds(60);
  // Runs on another thread when the job has failed and this process doesn't react, as it is stuck in a library or
  // stays busy for longer than `grace`. Empty means ExitWithError.
  std::function<void(const absl::Status&)> last_resort;
  // Gets the report of a long wait, on any thread. Empty means PrintWarning.
  std::function<void(const std::string&)> warn;
  // How long a busy process has to notice that the job has failed. LOCKSTEP_GRACE, in seconds, overrides it.
  std::chrono::duration<double> grace = std::chrono::seconds(3);
  // What ranks that meet over the network prove that they know. Nothing means what ReadSecret gives, and empty that
  // anyone may join.
  std::optional<std::string> secret;
  // What tells this job from others, such as an experiment's name and its settings. Rank 0 turns away a process that
  // has marks, but none of its own.
  std::vector<std::string> marks;
};

// This process's membership in a group of ranks. Threads in the background watch the other ranks: when one dies,
// freezes or fails, the job fails on all ranks with one root cause, which every call from then on returns.
//
// Lost ranks and links give kUnavailable, ranks that are out of step kFailedPrecondition, and a wrong set-up
// kInvalidArgument. An error given to Agree or Fail keeps its code.
//
// An elastic job outlives ranks other than 0, once it is open. A loss then only interrupts it: calls fail until the
// ranks have regrouped. A call of the Job itself succeeds on all ranks that are left or on none, and a plugin's need
// not.
class Job {
 public:
  // Blocks until all ranks have come. With no environment this process is a job of one, and opens no port.
  static absl::StatusOr<std::unique_ptr<Job>> Join(const std::optional<LaunchEnvironment>& environment,
                                                   JobOptions options = {});

  // Leaves, unless that was done or the job has failed.
  ~Job();

  int rank() const;
  int size() const;
  int local_rank() const;
  int local_size() const;
  const std::vector<std::string>& hosts() const;  // By rank.
  const std::vector<int>& nodes() const;          // By rank: the lowest rank of its node.
  const std::string& interface() const;
  const std::string& address() const;  // At which the other ranks reach this one.
  const LaunchEnvironment& environment() const;
  // Whether it is a newcomer that has not been admitted. Until then it is rank 1 of 2, and its communicators are of one
  // rank. Broadcast and RequireSame go by what rank 0 gave before Open, and in other calls rank 0 gives nothing.
  bool joining() const;

  // All ranks must make the following calls in the same order, from one thread at a time. They need no plugin, carry
  // hundreds of megabytes, and wait for a slow rank without limit.

  // Has each of those up to RequireSame call `prepare` first, and fail if that does.
  void BeforeEachCall(std::function<absl::Status()> prepare);
  // Every rank's value, by rank. Unless they are all alike, rank 0's work grows with the square of the ranks.
  absl::StatusOr<std::vector<std::string>> AllGather(std::string value);
  // Rank 0's value.
  absl::StatusOr<std::string> Broadcast(std::string value);
  // The same for what is large and soon out of date, so that it is not kept for newcomers. They get an empty string.
  absl::StatusOr<std::string> BroadcastState(std::string value);
  // Every rank's value on rank 0, and an empty vector on the others.
  absl::StatusOr<std::vector<std::string>> Gather(std::string value);
  // What `combine` makes, on rank 0, of every rank's value. Newcomers get an empty string.
  absl::StatusOr<std::string> Combine(std::string value,
                                      const std::function<std::string(const std::vector<std::string>&)>& combine);
  // Waits for all ranks. If some do anything else instead, the job fails, and says that the rest are "in `what`".
  absl::Status Meet(std::string what);
  // The error of the lowest rank that has one, after its rank and host unless all failed alike. The job goes on.
  absl::Status Agree(const absl::Status& status);
  // Fails on all ranks unless they pass equal maps, and names what differs and where. The job goes on.
  absl::Status RequireSame(const std::map<std::string, std::string>& facts);
  // A communicator for buffers on GPU `cuda_device`, or with -1 in host memory. It works until Leave. With
  // `idle_alone` the caller starts no collective on a communicator of one rank, so the plugin is not set up for that.
  absl::StatusOr<Communicator*> Connect(const Plugin& plugin, int cuda_device = -1, bool idle_alone = false);
  // Waits until all ranks leave, then shuts the plugins down. A rank that instead starts another collective fails the
  // job, with an error that names both sides. Newcomers that are still waiting exit with rank 0's `exit_status`.
  absl::Status Leave(int exit_status = 0);

  // Lets the job outlive its ranks, and take newcomers up to `most_ranks`. No two ranks get the same `gpu`, unless that
  // is empty.
  absl::Status Open(const std::string& gpu, int most_ranks);
  // Closes the communicators, runs `let_go` to end their use, and waits for all ranks that are left. Ranks may then
  // have other numbers, but for 0. With `admit`, newcomers come in. It may also be called with no interruption.
  absl::StatusOr<std::vector<Change>> Regroup(bool admit, const std::function<void()>& let_go);
  // A newcomer's Open and Regroup. Returns false as soon as `gives_up` holds.
  absl::StatusOr<bool> AwaitAdmission(const std::string& gpu, const std::function<void()>& let_go,
                                      const std::function<bool()>& gives_up);

  // Leaves by itself, and the others are told `cause` and `why`, as in Change. A job that can't do without it fails.
  void Withdraw(Change::Cause cause, const std::string& why);
  bool withdrawn() const;
  // Whether `status` is the one that calls return until the ranks have regrouped.
  bool IsInterruption(const absl::Status& status) const;
  // For rank 0 of an open job: whether a Regroup would admit any, and how many nodes it has or could admit.
  bool has_newcomers() const;
  int available_nodes() const;
  // Tells an elastic job's launcher that a restart would not be in vain.
  void NoteCheckpoint() const;

  // Fails the job on all ranks and closes this rank's communicators, so that their buffers may be freed. Returns the
  // root cause, which may be another rank's. Any thread may call it, any number of times.
  absl::Status Fail(const absl::Status& error);

 private:
  struct State;
  explicit Job(std::unique_ptr<State> state);

  std::unique_ptr<State> state_;
};

// Prints `error`, unless it came from Join, a Job or a Communicator and another rank of this node prints the same.
void PrintErrorOnce(const absl::Status& error);

// Calls PrintErrorOnce and ends the process at once, with status 2 for kInvalidArgument and otherwise 1.
[[noreturn]] void ExitWithError(const absl::Status& error);

}  // namespace lockstep::comm

#endif  // COMM_JOB_H_
