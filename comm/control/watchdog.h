#ifndef COMM_CONTROL_WATCHDOG_H_
#define COMM_CONTROL_WATCHDOG_H_

#include <chrono>
#include <condition_variable>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <thread>
#include <vector>

#include "absl/status/statusor.h"
#include "comm/membership/protocol.h"
#include "comm/membership/timing.h"
#include "comm/plugin_communicator.h"
#include "comm/wire/connection.h"

namespace lockstep::comm {

// A rank's end of the control plane. One thread talks to the hub and never enters a plugin, so heartbeats go on
// whatever the rank does. Another polls the communicators and, once there is a verdict, interrupts them.
// Any thread may call any method.
class Watchdog {
 public:
  // `unread` came over `hub` after the roster. `grace` and `last_resort` are JobOptions'.
  Watchdog(Connection hub, std::vector<Message> unread, LaunchEnvironment environment, Roster roster, double grace,
           std::function<void(const absl::Status&)> last_resort);
  // Closes the communicators while still on watch.
  ~Watchdog();

  // Takes part in a round with all ranks, and returns the values that `route` gives this one.
  absl::StatusOr<Fields> Collect(const char* route, std::string name, std::string value = "");

  // A store shared by all ranks. Get fails with kDeadlineExceeded; a negative time-out means none.
  void Set(std::string key, std::string value);
  absl::StatusOr<std::string> Get(const std::string& key, std::chrono::milliseconds timeout);

  // Waits for the verdict and returns it.
  absl::Status Fail(const Complaint& complaint);
  // The same for a communicator's error, which an interruption may explain instead.
  absl::Status FailOrInterrupt(const Complaint& complaint);
  // Unless it is OK, all calls but Fail return this until the next roster.
  absl::Status interruption();
  // Asks for the next roster, with kRegroup or kReady. The communicators must be closed, and are forgotten.
  void AskForRoster(Frame request);
  // Nothing if it has not come within `patience`.
  absl::StatusOr<std::optional<Roster>> AwaitRoster(std::chrono::milliseconds patience);
  // Returns when the hub has let this rank go.
  void Withdraw(const Withdrawal& withdrawal);
  // The last resort, for a communicator that can't keep its guarantee.
  void EndProcess();
  // The verdict, if there is one yet.
  absl::Status verdict();
  // Whether a call has returned it.
  bool delivered();

  PluginCommunicator& Adopt(std::unique_ptr<PluginCommunicator> communicator);
  std::vector<PluginCommunicator*> communicators();

 private:
  void Talk(std::vector<Message> inbox);
  void Handle(Message& message);
  void ReportTraffic(double now, const std::vector<Progress>& progress);
  void AwaitReaction();
  void Monitor();

  // These need mutex_.
  void Post(Frame frame);
  std::vector<Progress> Snapshot() const;
  void Decide(const absl::Status& verdict);
  void LoseHub(const absl::Status& why);
  absl::Status Deliver();
  bool Halted() const { return !verdict_.ok() || !interruption_.ok(); }
  bool InLibrary() const;
  bool IsStuck(double seconds_since_verdict) const;
  absl::StatusOr<Fields> PlayBack(const char* route, const std::string& name, std::string value);
  void TakeRoster(Roster roster);

  // Talk's alone.
  Connection hub_;
  std::vector<Progress> last_progress_;
  double next_traffic_report_ = 0;
  std::optional<uint64_t> bytes_received_;  // At the last report, if that was in the same collective.

  const LaunchEnvironment environment_;
  const Timing timing_;
  const double grace_;
  const std::function<void(const absl::Status&)> last_resort_;
  const Descriptor wake_;
  std::once_flag ending_;

  std::mutex mutex_;
  std::condition_variable changed_;
  Roster roster_;
  bool roster_is_new_ = false;
  bool joining_;
  size_t played_back_ = 0;  // Fields of the roster's start-up.
  std::vector<Frame> outbox_;
  std::string round_;
  std::optional<Fields> reply_;
  std::map<std::string, std::string> store_;
  std::vector<std::unique_ptr<PluginCommunicator>> communicators_;
  std::vector<std::unique_ptr<PluginCommunicator>> retired_;  // Others may still point to them.
  absl::Status interruption_;
  bool withdrawn_ = false;
  absl::Status verdict_;
  bool delivered_ = false;
  bool ended_ = false;  // After the last round.
  bool stop_ = false;

  std::thread talker_;
  std::thread monitor_;
};

}  // namespace lockstep::comm

#endif  // COMM_CONTROL_WATCHDOG_H_
