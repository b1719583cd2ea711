#include "comm/membership/restart_policy.h"

#include <csignal>

namespace lockstep::comm {

RestartPolicy::Decision RestartPolicy::After(const Outcome& outcome, const Node& node, Resources& resources) {
  if (outcome.would_recur) return Decision::kEnd;
  // MPI needs as many processes on each node.
  const bool all_or_nothing = node.elasticity == Elasticity::kRestart && node.has_peers;
  const bool has_workers = !resources.local_ranks.empty();
  if (outcome.expelled && (all_or_nothing || !has_workers)) return Decision::kEnd;
  // Such a node's workers have tried to rejoin by themselves.
  const bool follows = node.elasticity == Elasticity::kLive && !node.leads;
  if (follows && (!node.has_new_leader || !has_workers)) return Decision::kEnd;

  if (outcome.saved) fruitless_restarts_ = 0;
  const bool is_outage = outcome.outage || (all_or_nothing && outcome.status == 128 + SIGTERM);
  const bool is_free = node.has_new_leader || (is_outage && ++fruitless_restarts_ <= kMostFruitlessRestarts);
  if (!is_free) {
    if (outcome.status != 1 || resources.restarts == 0) return outcome.outage ? Decision::kGiveUp : Decision::kEnd;
    --resources.restarts;
  }
  const int least = all_or_nothing ? node.processes : has_workers ? 0 : 1;
  for (int local_rank = 0; local_rank < least; ++local_rank) resources.local_ranks.insert(local_rank);
  return Decision::kRestart;
}

}  // namespace lockstep::comm
