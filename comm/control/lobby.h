#ifndef COMM_CONTROL_LOBBY_H_
#define COMM_CONTROL_LOBBY_H_

#include <atomic>
#include <list>
#include <string>
#include <vector>

#include "comm/control/peer.h"
#include "comm/control/timing.h"

namespace lockstep::comm {

// The part of the hub that looks after an elastic job's newcomers. Each starts up by itself, against a recording of
// what rank 0 said, so it is checked like any rank, and neither its delay nor its failure touches the job.
class Lobby {
 public:
  // `peers` and `first`, which is rank 0's, outlive it.
  Lobby(std::list<Peer>& peers, const Hello& first, Timing timing) : peers_(peers), first_(first), timing_(timing) {}

  void Record(const std::string& round, const std::string& value);
  void Open(int most_ranks) { most_ranks_ = most_ranks; }
  bool open() const { return most_ranks_ > 0; }

  // Returns why the newcomer is turned away, if it is.
  absl::Status Handle(Peer& newcomer, const Message& message) const;
  // Lets newcomers start, forgets those that are lost, and counts.
  void Tend(double now);
  // Those that are ready and have room, in the order they came.
  std::vector<Peer*> Admissible() const;
  void DismissAll(const Verdict& verdict);

  // As of the last Tend, for any thread.
  bool has_admissible() const { return has_admissible_; }
  int nodes() const { return nodes_; }  // Those with a member or a ready newcomer.

 private:
  void Welcome(Peer& newcomer);
  int FreeLocalRank(const Peer& newcomer) const;

  std::list<Peer>& peers_;
  const Hello& first_;
  const Timing timing_;
  Fields start_up_;
  int most_ranks_ = 0;
  std::atomic<bool> has_admissible_ = false;
  std::atomic<int> nodes_ = 0;
};

}  // namespace lockstep::comm

#endif  // COMM_CONTROL_LOBBY_H_
