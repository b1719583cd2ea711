#ifndef COMM_MEMBERSHIP_NEWCOMERS_H_
#define COMM_MEMBERSHIP_NEWCOMERS_H_

#include <string>
#include <vector>

#include "comm/membership/peer.h"
#include "comm/membership/timing.h"

namespace lockstep::comm {

// The part of the membership that looks after an elastic job's newcomers. Each starts up by itself, against a
// recording of what rank 0 said, so it is checked like any rank, and neither its delay nor its failure touches the job.
class Newcomers {
 public:
  // The references outlive it. `leader` is rank 0's.
  Newcomers(Peers& peers, Actions& actions, const Hello& leader, Timing timing)
      : peers_(peers), actions_(actions), leader_(leader), timing_(timing) {}

  void Record(const std::string& round, const std::string& value);
  void Open(int most_ranks) { most_ranks_ = most_ranks; }
  bool open() const { return most_ranks_ > 0; }

  // Returns why the newcomer is turned away, if it is.
  absl::Status OnMessage(Peer& newcomer, const Message& message);
  // Lets newcomers start, dismisses those that are lost, and counts.
  void Update(double now);
  // Those that are ready and have room, in the order they came.
  std::vector<Peer*> Admissible() const;
  void DismissAll(const Verdict& verdict);

  // As of the last Update.
  bool has_admissible() const { return has_admissible_; }
  int nodes() const { return nodes_; }  // Those with a member or a ready newcomer.

 private:
  void Start(Peer& newcomer);
  int FreeLocalRank(const Peer& newcomer) const;

  Peers& peers_;
  Actions& actions_;
  const Hello& leader_;
  const Timing timing_;
  Fields start_up_;
  int most_ranks_ = 0;
  bool has_admissible_ = false;
  int nodes_ = 0;
};

}  // namespace lockstep::comm

#endif  // COMM_MEMBERSHIP_NEWCOMERS_H_
