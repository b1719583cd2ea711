#include "trainers/sync/reduction.h"

#include <algorithm>
#include <numeric>
#include <optional>
#include <ranges>

#include "base/status.h"
#include "trainers/sync/arithmetic.h"
#include "trainers/sync/tree_stage.h"

namespace lockstep::trainers {
namespace {

class NativeReduction final : public Reduction {
 public:
  NativeReduction(Collectives& collectives, int replicas, bool divide_first)
      : collectives_(collectives),
        replicas_(replicas),
        divide_first_(divide_first),
        walk_(RunningSum(ReplicasOfRank(collectives.rank(), collectives.size(), replicas))) {}

  const TreeWalk& local_walk() const override { return walk_; }

  absl::Status Average(std::span<const at::Tensor> partials, const at::Tensor& mean, std::string_view label) override {
    if (divide_first_) Divide(partials[0], replicas_);
    RETURN_IF_ERROR(collectives_.AllReduce(partials[0], comm::ReduceOp::kSum, label));
    if (mean.data_ptr() != partials[0].data_ptr()) mean.copy_(partials[0]);
    if (!divide_first_) Divide(mean, replicas_);
    return absl::OkStatus();
  }

 private:
  Collectives& collectives_;
  int replicas_;
  bool divide_first_;
  TreeWalk walk_;
};

// The ranks of a node finish the subtrees that it holds, each for a share of the elements.
std::vector<Holding> WithinNodes(const std::vector<Holding>& own, const std::vector<int>& nodes, int replicas) {
  std::vector<Holding> holdings;
  // Only neighbouring ranks have neighbouring replicas.
  for (size_t first = 0, end = 0; first < own.size(); first = end) {
    while (end < own.size() && nodes[end] == nodes[first]) ++end;
    const TreeWalk walk = WalkLeaves({own[first].sums.front().begin, own[end - 1].sums.back().end}, replicas);
    for (size_t rank = first; rank < end; ++rank) holdings.push_back({walk.left, {rank - first, end - first}});
  }
  return holdings;
}

// Each rank finishes the tree, for a share that lies within the one it has if that can be.
std::vector<Holding> Finished(const std::vector<Holding>& before, int replicas) {
  std::vector<size_t> ranks(before.size());
  std::iota(ranks.begin(), ranks.end(), 0);
  std::ranges::stable_sort(ranks, {},
                           [&](size_t rank) { return (before[rank].share.index + 0.5) / before[rank].share.parts; });
  std::vector<Holding> holdings(before.size());
  for (size_t index = 0; index < ranks.size(); ++index)
    holdings[ranks[index]] = {{{0, replicas}}, {index, ranks.size()}};
  return holdings;
}

// Each rank finishes the tree for one slice of the elements, and hands the result to all. Where ranks share nodes, they
// first do so among themselves, and less crosses the network.
class OrderedReduction final : public Reduction {
 public:
  OrderedReduction(Collectives& collectives, int replicas, int divisor) : collectives_(collectives), divisor_(divisor) {
    std::vector<Holding> holdings;
    for (int rank = 0; rank < collectives.size(); ++rank) {
      const TreeWalk walk = WalkLeaves(ReplicasOfRank(rank, collectives.size(), replicas), replicas);
      holdings.push_back({walk.left, {}});
      if (rank == collectives.rank()) local_walk_ = walk;
    }
    if (holdings.size() == 1) return;
    // Two ranks that swap whole sums send as much as with slices, and wait once in place of twice.
    if (holdings.size() == 2 && holdings[0].sums.size() + holdings[1].sums.size() == 2)
      swap_.emplace(collectives, replicas, holdings, std::vector(2, Holding{{{0, replicas}}, {}}));
    std::vector<Holding> by_node = WithinNodes(holdings, collectives.nodes(), replicas);
    const size_t nodes = std::ranges::count(by_node, 0, [](const Holding& one) { return one.share.index; });
    if (nodes > 1 && nodes < holdings.size()) {
      stages_.emplace_back(collectives, replicas, holdings, by_node);
      holdings = std::move(by_node);
    }
    stages_.emplace_back(collectives, replicas, holdings, Finished(holdings, replicas));
  }

  const TreeWalk& local_walk() const override { return local_walk_; }

  absl::Status Average(std::span<const at::Tensor> partials, const at::Tensor& mean, std::string_view label) override {
    const int64_t count = mean.numel(), piece = PieceOf(count);
    if (count <= piece) return AveragePiece(partials, mean, label);
    for (int64_t begin = 0; begin < count; begin += piece) {
      std::vector<at::Tensor> pieces;
      for (const at::Tensor& partial : partials) pieces.push_back(partial.slice(0, begin, begin + piece));
      RETURN_IF_ERROR(AveragePiece(pieces, mean.slice(0, begin, begin + piece), label));
    }
    return absl::OkStatus();
  }

 private:
  static constexpr size_t kMostSwapped = 1 << 18;  // Beyond that, adding all elements costs more than a wait.

  // On the CPU, pieces keep the inbox small and in the cache. No sum depends on where they are cut.
  int64_t PieceOf(int64_t count) const { return collectives_.device().is_cpu() && !stages_.empty() ? 1 << 21 : count; }

  absl::Status AveragePiece(std::span<const at::Tensor> partials, const at::Tensor& mean, std::string_view label) {
    // Compressed sums travel undivided, and are divided in full precision.
    const bool compressed = mean.data_ptr() != partials[0].data_ptr();
    const size_t count = mean.numel();
    if (swap_ && count <= kMostSwapped) {
      RETURN_IF_ERROR(swap_->Add(partials, count, partials[0], compressed ? 1 : divisor_, label).status());
    } else if (!stages_.empty()) {
      std::vector<at::Tensor> by_node;
      if (stages_.size() == 2) {
        ASSIGN_OR_RETURN(by_node, stages_[0].Add(partials, count, {}, 1, label));
      }
      const comm::Slice own = stages_.back().share_after(collectives_.rank()).Of(count);
      const at::Tensor result = partials[0].narrow(0, own.offset, own.count);
      RETURN_IF_ERROR(stages_.back()
                          .Add(by_node.empty() ? partials : by_node, count, result, compressed ? 1 : divisor_, label)
                          .status());
      for (TreeStage& stage : std::views::reverse(stages_)) RETURN_IF_ERROR(stage.Spread(partials[0], label));
    }
    if (compressed) mean.copy_(partials[0]);
    if (compressed || stages_.empty()) Divide(mean, divisor_);
    return absl::OkStatus();
  }

  Collectives& collectives_;
  int divisor_;
  TreeWalk local_walk_;
  std::vector<TreeStage> stages_;  // None on one rank.
  std::optional<TreeStage> swap_;
};

}  // namespace

std::unique_ptr<Reduction> NewOrderedReduction(Collectives& collectives, int replicas) {
  return std::make_unique<OrderedReduction>(collectives, replicas, replicas);
}

std::unique_ptr<Reduction> NewOrderedSum(Collectives& collectives) {
  return std::make_unique<OrderedReduction>(collectives, collectives.size(), 1);
}

std::unique_ptr<Reduction> NewNativeReduction(Collectives& collectives, int replicas, bool divide_first) {
  return std::make_unique<NativeReduction>(collectives, replicas, divide_first);
}

}  // namespace lockstep::trainers
