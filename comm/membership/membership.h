#ifndef COMM_MEMBERSHIP_MEMBERSHIP_H_
#define COMM_MEMBERSHIP_MEMBERSHIP_H_

#include <set>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "comm/membership/action.h"
#include "comm/membership/diagnosis.h"
#include "comm/membership/faults.h"
#include "comm/membership/newcomers.h"
#include "comm/membership/peer.h"
#include "comm/membership/protocol.h"
#include "comm/membership/stalls.h"
#include "comm/membership/timing.h"

namespace lockstep::comm {

// Decides who is in a job, relays its ranks' values, and alone decides that the job has failed and why, so that all
// ranks give the same cause. Events go in and actions come out: it touches no socket, clock or process.
//
//   kGathering --all have come--> kRunning --goodbye, or a fault--> kEnded
//                                  |    ^
//           a rank is lost or asks v    | all that are left have asked
//                                kRegrouping
//
// Once an elastic job is open, the loss of a rank other than 0 is no failure. The others are interrupted, and numbered
// anew as the next generation. A round ends on all ranks that are left or on none, as its reply travels ahead of the
// interruption.
class Membership {
 public:
  enum class State { kGathering, kRunning, kRegrouping, kEnded };

  // `leader` is rank 0's. It connects like any other.
  Membership(Hello leader, Timing timing);
  Membership(const Membership&) = delete;

  // The events that follow happen at `now`, in seconds since the start.
  void SetTime(double now) { now_ = now; }
  // Returns whether the process is accepted. Only then do the next three events apply to it.
  bool OnHello(PeerId id, const Hello& hello, Route route);
  void OnBytes(PeerId id);
  void OnMessage(PeerId id, Message message);
  void OnDisconnect(PeerId id);
  // The hub has turned a process away before its hello.
  void OnRefusal(std::string_view objection);
  // Follows each batch of events, and comes at least once a tick.
  void OnTick();
  // Rank 0 is ending.
  void OnStop() { End(); }

  // What is to be done, in this order. The caller empties it.
  Actions& actions() { return actions_; }

  State state() const { return state_; }
  // Whether it still has something to say to this peer.
  bool Needs(PeerId id) const;
  bool TakesConnections() const { return state_ != State::kEnded || AwaitsLatecomers(); }
  // Whether a decision is due sooner than the next tick.
  bool InAHurry() const { return state_ != State::kEnded && (faults_.pending() || !unsent_entries_.empty()); }
  // Whether it has ended, and the ranks have had time to take their last message.
  bool Done() const;
  const Newcomers& newcomers() const { return newcomers_; }

 private:
  void OnMembersMessage(Peer& peer, Message& message);
  void FinishRound();
  void RelayEntries();
  void SendToMembers(const Frame& frame);

  bool GoesOnWithout(int rank) const { return newcomers_.open() && rank > 0; }
  void OnLoss(int rank, Change::Cause cause, const std::string& why);
  void Interrupt(const absl::Status& why);
  void FinishRegrouping();
  void BeginGeneration();

  double SilenceOf(const Peer* peer) const { return peer != nullptr && peer->member() ? now_ - peer->last_heard : 0; }
  double LongestSilence() const;
  std::vector<int> SilentRanks() const;
  absl::Status FindFailure(bool heartbeat_due);
  absl::Status CheckArrivals();
  absl::Status CheckProgress();
  void Fail(const absl::Status& verdict);
  void SendVerdict(int rank);
  bool AwaitsLatecomers() const;
  void End();

  const Hello leader_;
  const Timing timing_;
  State state_ = State::kGathering;
  double now_ = 0;
  double next_heartbeat_ = 0;
  Actions actions_;

  Peers peers_;
  Newcomers newcomers_;
  // These three are by rank. Those that are dropped stay until the next generation.
  std::vector<Peer*> members_;
  std::vector<std::string> hosts_;
  std::vector<Activity> activities_;
  Fields unsent_entries_;  // Of the store: keys and values in turn.
  double entries_due_ = 0;
  Faults faults_;
  StallWatch stalls_;

  // While gathering.
  std::string last_objection_;
  bool said_who_is_missing_ = false;
  // While regrouping.
  bool admitting_ = false;
  std::vector<Change> changes_;
  // Once it has ended.
  double ended_at_ = 0;
  absl::Status verdict_;
  std::set<std::pair<std::string, std::string>> told_nodes_;  // By host and node rank.
};

}  // namespace lockstep::comm

#endif  // COMM_MEMBERSHIP_MEMBERSHIP_H_
