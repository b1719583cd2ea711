#ifndef TRAINERS_SYNC_TREE_H_
#define TRAINERS_SYNC_TREE_H_

#include <vector>

// The one order in which replicas' gradients are added. For R = 6:
//
//     ((0 + 1) + (2 + 3)) + (4 + 5)
//
// Two processes hold replicas 0-2 and 3-5. The first adds what it can, (0 + 1) and 2; the second has 3 and (4 + 5).
// Whoever then holds those four partial sums finishes the tree. Both stages push nodes from left to right onto a
// stack, and add the top two whenever they are siblings, so the stack never grows past about 2 log R.
namespace lockstep::trainers {

// Replicas begin to end - 1.
struct ReplicaRange {
  int begin = 0;
  int end = 0;

  int size() const { return end - begin; }
  bool operator==(const ReplicaRange&) const = default;
};

// The replicas of one process. Earlier ranks take the extra ones.
ReplicaRange ReplicasOfRank(int rank, int processes, int replicas);

// Some replicas at equal distances, such as those of one process.
struct Replicas {
  int first = 0;
  int count = 0;
  int stride = 1;

  int size() const { return count; }
  int operator[](int index) const { return first + index * stride; }
  int back() const { return (*this)[count - 1]; }
};

// Those of ReplicasOfRank, or with `in_turn` every `processes`th from `rank` on.
Replicas DealReplicas(int rank, int processes, int replicas, bool in_turn);

struct TreeWalk {
  std::vector<int> additions;      // For each node pushed, how often the top two are then added.
  std::vector<ReplicaRange> left;  // The stack at the end.
  int depth = 0;                   // The most that it held.
};

// Pushes adjacent `nodes` of the tree over `replicas` leaves.
TreeWalk WalkTree(const std::vector<ReplicaRange>& nodes, int replicas);
TreeWalk WalkLeaves(ReplicaRange leaves, int replicas);

// Adds each leaf to the sum of those before it, which is not the tree's order but needs least memory.
TreeWalk RunningSum(ReplicaRange leaves);

}  // namespace lockstep::trainers

#endif  // TRAINERS_SYNC_TREE_H_
