#include "trainers/sync/tree.h"

#include <algorithm>

namespace lockstep::trainers {
namespace {

// Only nodes at the right edge are cut short, so a left sibling's size is a power of two.
bool AreSiblings(ReplicaRange left, ReplicaRange right, int replicas) {
  return left.begin % (2 * left.size()) == 0 && right.end == std::min(left.begin + 2 * left.size(), replicas);
}

}  // namespace

ReplicaRange ReplicasOfRank(int rank, int processes, int replicas) {
  const auto first = [&](int r) { return r * (replicas / processes) + std::min(r, replicas % processes); };
  return {first(rank), first(rank + 1)};
}

Replicas DealReplicas(int rank, int processes, int replicas, bool in_turn) {
  const ReplicaRange range = ReplicasOfRank(rank, processes, replicas);
  return in_turn ? Replicas{rank, range.size(), processes} : Replicas{range.begin, range.size()};
}

TreeWalk WalkTree(const std::vector<ReplicaRange>& nodes, int replicas) {
  TreeWalk walk;
  for (ReplicaRange node : nodes) {
    walk.depth = std::max<int>(walk.depth, walk.left.size() + 1);
    int& additions = walk.additions.emplace_back();
    for (; !walk.left.empty() && AreSiblings(walk.left.back(), node, replicas); ++additions) {
      node.begin = walk.left.back().begin;
      walk.left.pop_back();
    }
    walk.left.push_back(node);
  }
  return walk;
}

TreeWalk WalkLeaves(ReplicaRange leaves, int replicas) {
  std::vector<ReplicaRange> nodes;
  for (int leaf = leaves.begin; leaf < leaves.end; ++leaf) nodes.push_back({leaf, leaf + 1});
  return WalkTree(nodes, replicas);
}

TreeWalk RunningSum(ReplicaRange leaves) {
  TreeWalk walk{std::vector(leaves.size(), 1), {leaves}, std::min(leaves.size(), 2)};
  walk.additions[0] = 0;
  return walk;
}

}  // namespace lockstep::trainers
