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
#include "comm/control/lobby.h"
#include "comm/control/peer.h"
#include "comm/control/protocol.h"
#include "comm/control/timing.h"

namespace lockstep::comm {

// The centre of a job's control plane: a thread in rank 0's process to which every rank, 0 included, has a connection.
// It admits the ranks, relays their values, and alone decides that the job has failed and why, so that all ranks give
// the same cause.
//
// Once an elastic job is open, the loss of a rank other than 0 is no failure. The hub interrupts the others, waits
// until each has asked to regroup, and numbers them anew. A round ends on all ranks that are left or on none, as its
// reply travels ahead of the interruption.
class Hub {
 public:
  // Admits processes that know `secret`, unless it is empty, and pass CheckAdmission.
  Hub(Descriptor listener, Hello own, std::string secret, Timing timing, std::function<void(const std::string&)> warn);
  // Waits up to a few seconds for the ranks to take their last message.
  ~Hub();

  const Lobby& lobby() const { return lobby_; }

 private:
  void Run();
  void Exchange();
  void Handle(Peer& peer, Message& message);
  void HandleStranger(Peer& peer, const Message& message);
  void Greet(Peer& peer, const Hello& hello);
  void TurnAway(Peer& peer, const absl::Status& objection);
  void NoteObjection(std::string_view objection);
  void NoteComplaint(int rank, const Complaint& complaint);
  void SendRosters();
  void NoteChange();
  void FinishRound();
  void RelayEntries();
  void SendToAll(const Frame& frame);

  bool GoesOnWithout(int rank) const { return lobby_.open() && rank > 0; }
  void Drop(int rank, const std::string& event, const std::string& why);
  void DropLostRanks();
  void Interrupt(const absl::Status& why);
  void FinishRegrouping();

  double SilenceOf(const Peer* peer) const { return peer->member() ? now_ - peer->last_heard : 0; }
  double LongestSilence() const;
  std::vector<int> SilentRanks() const;
  absl::Status CheckArrivals();
  absl::Status CheckCasualties();
  absl::Status CheckProgress();
  bool LinkIsOnlySlow(double stalled);
  void Pronounce(const absl::Status& error);
  void SendVerdict(int rank);
  bool AwaitsLatecomers() const;
  void BeginToClose();
  bool Closed() const;

  Descriptor listener_;
  const Hello own_;
  const std::string secret_;
  const Timing timing_;
  const std::function<void(const std::string&)> warn_;
  AwakeClock clock_;
  double now_ = 0;

  std::list<Peer> peers_;
  Lobby lobby_;
  std::vector<Peer*> members_;  // This and the next two are by rank. Those that are dropped stay until the next roster.
  std::vector<std::string> hosts_;
  std::vector<Activity> activities_;
  bool complete_ = false;
  std::string last_objection_;
  Fields unsent_entries_;  // Of the store: keys and values in turn.
  double entries_due_ = 0;

  bool regrouping_ = false;
  bool admitting_ = false;
  std::vector<Change> changes_;

  double last_change_ = 0;  // Of any activity.
  double traffic_ = 0;      // Bytes that the plugins have received since then.
  bool said_link_is_slow_ = false;
  double next_warning_;  // In seconds without a change.
  std::map<int, Complaint> complaints_;
  std::vector<std::pair<int, absl::Status>> library_errors_;  // Among those, in the order they came.
  std::set<int> lost_;                                        // Whom the job can't do without.
  std::optional<double> verdict_due_;
  absl::Status verdict_;
  std::set<std::pair<std::string, std::string>> told_nodes_;  // By host and node rank.
  std::optional<double> closing_since_;

  std::atomic<bool> stop_ = false;
  std::thread thread_;
};

}  // namespace lockstep::comm

#endif  // COMM_CONTROL_HUB_H_
