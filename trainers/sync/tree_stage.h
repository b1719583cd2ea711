#ifndef TRAINERS_SYNC_TREE_STAGE_H_
#define TRAINERS_SYNC_TREE_STAGE_H_

#include <ATen/core/Tensor.h>

#include <span>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "trainers/sync/collectives.h"
#include "trainers/sync/scratch.h"
#include "trainers/sync/tree.h"

namespace lockstep::trainers {

// One of `parts` nearly equal parts of a tensor's elements.
struct Share {
  size_t index = 0;
  size_t parts = 1;

  comm::Slice Of(size_t count) const;
};

// What a rank has of the tree: these partial sums, for this share of the elements.
struct Holding {
  std::vector<ReplicaRange> sums;
  Share share;
};

// Takes the ranks from one set of holdings to the next, which has larger sums for smaller shares. Each rank collects
// its new share of the sums within its new ones, and adds them. Two nodes of two ranks take two stages:
//
//   rank              0         1         2         3
//   its own sum       0         1         2         3           of all elements
//   within a node     0+1       0+1       2+3       2+3         of half: the first, the second, the first, the second
//   between nodes     0+1+2+3   0+1+2+3   0+1+2+3   0+1+2+3     of a quarter: the first, third, second and fourth
//
// So each node sends half a gradient, and as much again when the result spreads the same way back.
class TreeStage {
 public:
  // `collectives` outlives it. Both holdings are by rank.
  TreeStage(Collectives& collectives, int replicas, const std::vector<Holding>& before,
            const std::vector<Holding>& after);

  // From this rank's sums before, which it may overwrite, to those after, which last until the next call. `count` is
  // the number of all elements. If `result` is defined, the one sum goes there, divided by `divisor`.
  absl::StatusOr<std::vector<at::Tensor>> Add(std::span<const at::Tensor> sums, size_t count, const at::Tensor& result,
                                              int divisor, std::string_view label);
  // The way back: each rank has its share after of `values`, and gets its share before.
  absl::Status Spread(const at::Tensor& values, std::string_view label);

  const Share& share_after(int rank) const { return after_[rank]; }

 private:
  // Additions that don't depend on each other. Each adds its second term to its first.
  using Level = std::vector<std::pair<size_t, size_t>>;
  // A rank that adds up the same replicas as this one does.
  struct Partner {
    int rank;
    size_t first_term;  // Its sums, among all that this rank adds.
    size_t terms;
  };

  void PlanAdditions(const TreeWalk& walk);
  absl::StatusOr<std::vector<at::Tensor>> Collect(std::span<const at::Tensor> sums, size_t count,
                                                  std::string_view label);

  Collectives& collectives_;
  const int rank_;
  std::vector<Share> before_, after_;
  std::vector<Partner> partners_;
  size_t own_first_term_ = 0;
  size_t terms_ = 0;
  size_t rounds_ = 0;  // The most sums that any rank has.
  bool is_all_gather_ = true;
  std::vector<Level> levels_;
  std::vector<size_t> results_;  // The terms that end up holding the sums.
  Scratch inbox_;
};

}  // namespace lockstep::trainers

#endif  // TRAINERS_SYNC_TREE_STAGE_H_
