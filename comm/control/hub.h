#ifndef COMM_CONTROL_HUB_H_
#define COMM_CONTROL_HUB_H_

#include <atomic>
#include <functional>
#include <list>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <thread>
#include <vector>

#include "absl/status/status.h"
#include "comm/control/connection.h"
#include "comm/control/descriptor.h"
#include "comm/control/diagnosis.h"
#include "comm/control/protocol.h"
#include "comm/control/timing.h"

namespace lockstep::comm {

// The centre of a job's control plane: a thread in rank 0's process to which every rank, 0 included, has a connection.
// It admits the ranks, relays their values, and alone decides that the job has failed and why, so that all ranks give
// the same cause.
class Hub {
 public:
  // Admits processes that know `secret`, unless it is empty, and pass CheckAdmission.
  Hub(Descriptor listener, Hello own, std::string secret, Timing timing, std::function<void(const std::string&)> warn);
  // Waits up to a few seconds for the ranks to take their last message.
  ~Hub();

 private:
  struct Peer {
    Connection connection;
    double last_heard;
    std::optional<Hello> hello;   // Once admitted.
    std::string outside_address;  // Empty for a peer on this host.
    Fields collect;               // Its part of the current round.
  };

  void Run();
  void Exchange();
  void Handle(Peer& peer, Message& message);
  void HandleStranger(Peer& peer, const Message& message);
  void Greet(Peer& peer, const Hello& hello);
  void TurnAway(Peer& peer, const absl::Status& objection);
  void NoteObjection(std::string_view objection);
  void SendRosters();
  void NoteChange();
  void FinishRound();
  void SendToAll(const Frame& frame);

  absl::Status CheckArrivals();
  absl::Status CheckCasualties();
  absl::Status CheckProgress();
  bool LinkIsOnlySlow(double stalled);
  void Pronounce(const absl::Status& error);
  void SendVerdict(int rank);
  bool AwaitsLatecomers() const;
  void BeginToClose();
  bool Closed() const;
  int NodeOf(int rank) const;

  Descriptor listener_;
  const Hello own_;
  const std::string secret_;
  const Timing timing_;
  const std::function<void(const std::string&)> warn_;
  AwakeClock clock_;
  double now_ = 0;

  std::list<Peer> peers_;
  std::vector<Peer*> members_;  // This and the next two are by rank.
  std::vector<std::string> hosts_;
  std::vector<Activity> activities_;
  bool complete_ = false;
  std::string last_objection_;

  double last_change_ = 0;  // Of any activity.
  double traffic_ = 0;      // Bytes that the plugins have received since then.
  bool said_link_is_slow_ = false;
  double next_warning_;  // In seconds without a change.
  std::map<int, Complaint> complaints_;
  std::vector<std::pair<int, absl::Status>> library_errors_;  // Among those, in the order they came.
  std::set<int> lost_;
  std::optional<double> verdict_due_;
  absl::Status verdict_;
  std::set<std::pair<std::string, std::string>> told_nodes_;  // By host and node rank.
  std::optional<double> closing_since_;

  std::atomic<bool> stop_ = false;
  std::thread thread_;
};

}  // namespace lockstep::comm

#endif  // COMM_CONTROL_HUB_H_
