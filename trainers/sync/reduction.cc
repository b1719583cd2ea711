#include "trainers/sync/reduction.h"

#include <algorithm>

#include "base/status.h"
#include "trainers/sync/arithmetic.h"
#include "trainers/sync/scratch.h"

namespace lockstep::trainers {
namespace {

at::Tensor Part(const at::Tensor& whole, comm::Slice slice) { return whole.narrow(0, slice.offset, slice.count); }

// Additions that don't depend on each other. Each adds its second node to its first.
using Level = std::vector<std::pair<size_t, size_t>>;

std::vector<Level> LevelsOf(const TreeWalk& walk) {
  struct Subtree {
    size_t node, height;
  };
  std::vector<Subtree> stack;
  std::vector<Level> levels;
  for (size_t node = 0; node < walk.additions.size(); ++node) {
    stack.push_back({node, 0});
    for (int left = walk.additions[node]; left > 0; --left, stack.pop_back()) {
      Subtree& sum = stack[stack.size() - 2];
      sum.height = 1 + std::max(sum.height, stack.back().height);
      levels.resize(std::max(levels.size(), sum.height));
      levels[sum.height - 1].emplace_back(sum.node, stack.back().node);
    }
  }
  return levels;
}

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

// Each rank finishes the tree for one slice of the elements: it collects that slice of every partial sum, adds them,
// and hands the result to all.
class OrderedReduction final : public Reduction {
 public:
  OrderedReduction(Collectives& collectives, int replicas, int divisor)
      : collectives_(collectives), divisor_(divisor), rank_(collectives.rank()), size_(collectives.size()) {
    std::vector<ReplicaRange> nodes;
    for (int rank = 0; rank < size_; ++rank) {
      const TreeWalk walk = WalkLeaves(ReplicasOfRank(rank, size_, replicas), replicas);
      first_node_.push_back(nodes.size());
      nodes.insert(nodes.end(), walk.left.begin(), walk.left.end());
      rounds_ = std::max(rounds_, walk.left.size());
      if (rank == rank_) local_walk_ = walk;
    }
    first_node_.push_back(nodes.size());
    levels_ = LevelsOf(WalkTree(nodes, replicas));
  }

  const TreeWalk& local_walk() const override { return local_walk_; }

  absl::Status Average(std::span<const at::Tensor> partials, const at::Tensor& mean, std::string_view label) override {
    // On the CPU, pieces keep the inbox small and in the cache. No sum depends on where they are cut.
    constexpr int64_t kPiece = 1 << 21;
    if (!mean.is_cpu() || size_ == 1 || mean.numel() <= kPiece) return AveragePiece(partials, mean, label);
    for (int64_t begin = 0; begin < mean.numel(); begin += kPiece) {
      std::vector<at::Tensor> pieces;
      for (const at::Tensor& partial : partials) pieces.push_back(partial.slice(0, begin, begin + kPiece));
      RETURN_IF_ERROR(AveragePiece(pieces, mean.slice(0, begin, begin + kPiece), label));
    }
    return absl::OkStatus();
  }

 private:
  absl::Status AveragePiece(std::span<const at::Tensor> partials, const at::Tensor& mean, std::string_view label) {
    // Compressed sums travel undivided, and are divided in full precision.
    const bool compressed = mean.data_ptr() != partials[0].data_ptr();
    if (size_ > 1) {
      const std::vector<comm::Slice> slices = Slices(mean.numel());
      ASSIGN_OR_RETURN(const std::vector<at::Tensor> nodes, Collect(partials, slices, label));
      FinishTree(nodes, compressed ? 1 : divisor_, Part(partials[0], slices[rank_]));
      RETURN_IF_ERROR(Spread(partials[0], slices, label));
    }
    if (compressed) mean.copy_(partials[0]);
    if (compressed || size_ == 1) Divide(mean, divisor_);
    return absl::OkStatus();
  }

  size_t NodesOf(int rank) const { return first_node_[rank + 1] - first_node_[rank]; }

  std::vector<comm::Slice> Slices(size_t count) const {
    std::vector<comm::Slice> slices;
    for (int rank = 0; rank < size_; ++rank) {
      const size_t begin = count * rank / size_;
      slices.push_back({begin, count * (rank + 1) / size_ - begin});
    }
    return slices;
  }

  // This rank's slice of every partial sum, from left to right. Its own stay where they are.
  absl::StatusOr<std::vector<at::Tensor>> Collect(std::span<const at::Tensor> partials,
                                                  std::span<const comm::Slice> slices, std::string_view label) {
    const size_t width = slices[rank_].count;
    std::vector<at::Tensor> nodes(first_node_.back());
    const at::Tensor inbox = inbox_.Get((nodes.size() - partials.size()) * width, partials[0].options());
    size_t filled = 0;
    for (size_t round = 0; round < rounds_; ++round) {
      const bool sending = round < partials.size();
      std::vector<comm::Slice> to(size_), from(size_);
      for (int peer = 0; peer < size_; ++peer) {
        if (peer == rank_) continue;
        if (sending) to[peer] = slices[peer];
        if (round >= NodesOf(peer)) continue;
        from[peer] = {std::exchange(filled, filled + width), width};
        nodes[first_node_[peer] + round] = Part(inbox, from[peer]);
      }
      if (sending) nodes[first_node_[rank_] + round] = Part(partials[round], slices[rank_]);
      RETURN_IF_ERROR(collectives_.AllToAll(partials[sending ? round : 0], to, inbox, from, label));
    }
    return nodes;
  }

  // Level by level, as a GPU makes all additions of a level in one launch.
  void FinishTree(const std::vector<at::Tensor>& nodes, int divisor, const at::Tensor& result) const {
    for (const Level& level : std::span(levels_).first(levels_.size() - 1)) {
      std::vector<at::Tensor> sums, terms;
      for (const auto [sum, term] : level) {
        sums.push_back(nodes[sum]);
        terms.push_back(nodes[term]);
      }
      AddEach(sums, terms);
    }
    const auto [left, right] = levels_.back()[0];
    AddAndDivide(nodes[left], nodes[right], divisor, result);
  }

  absl::Status Spread(const at::Tensor& values, std::vector<comm::Slice> slices, std::string_view label) {
    if (values.numel() % size_ == 0) return collectives_.AllGather(values, label);
    std::vector<comm::Slice> to(size_, slices[rank_]);
    to[rank_] = slices[rank_] = {};
    return collectives_.AllToAll(values, to, values, slices, label);
  }

  Collectives& collectives_;
  int divisor_, rank_, size_;
  TreeWalk local_walk_;
  std::vector<size_t> first_node_;  // By rank, and one past the last.
  std::vector<Level> levels_;       // Of the tree over all ranks' partial sums.
  size_t rounds_ = 0;               // The most partial sums that any rank has.
  Scratch inbox_;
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
