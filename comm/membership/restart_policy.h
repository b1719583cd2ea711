#ifndef COMM_MEMBERSHIP_RESTART_POLICY_H_
#define COMM_MEMBERSHIP_RESTART_POLICY_H_

#include "comm/membership/worker_group.h"

namespace lockstep::comm {

// Decides whether a node starts its workers again after an attempt has failed. A fixed job has no outages, so only
// --max-restarts restarts it.
class RestartPolicy {
 public:
  // An outage that comes back this often with no checkpoint in between is taken to be the run's own doing.
  static constexpr int kMostFruitlessRestarts = 3;

  struct Node {
    Elasticity elasticity = Elasticity::kNone;
    int processes = 1;  // That it began with.
    bool has_peers = false;
    bool leads = false;
    bool has_new_leader = false;  // Which may be itself.
  };
  enum class Decision { kRestart, kEnd, kGiveUp };

  // For kRestart, it leaves in `resources` what the next attempt has.
  Decision After(const Outcome& outcome, const Node& node, Resources& resources);

 private:
  int fruitless_restarts_ = 0;
};

}  // namespace lockstep::comm

#endif  // COMM_MEMBERSHIP_RESTART_POLICY_H_
