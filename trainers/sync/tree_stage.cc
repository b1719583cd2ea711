#include "trainers/sync/tree_stage.h"

#include <algorithm>

#include "base/status.h"
#include "trainers/sync/arithmetic.h"

namespace lockstep::trainers {
namespace {

// What the two have in common, counted from `origin`.
comm::Slice Overlap(comm::Slice a, comm::Slice b, size_t origin = 0) {
  const size_t begin = std::max(a.offset, b.offset), end = std::min(a.offset + a.count, b.offset + b.count);
  return begin < end ? comm::Slice{begin - origin, end - begin} : comm::Slice();
}

}  // namespace

comm::Slice Share::Of(size_t count) const {
  const auto cut = [&](size_t part) { return count * part / parts; };
  return {cut(index), cut(index + 1) - cut(index)};
}

TreeStage::TreeStage(Collectives& collectives, int replicas, const std::vector<Holding>& before,
                     const std::vector<Holding>& after)
    : collectives_(collectives), rank_(collectives.rank()) {
  std::vector<ReplicaRange> terms;
  for (int rank = 0; rank < collectives.size(); ++rank) {
    const auto& [sums, share] = before[rank];
    before_.push_back(share);
    after_.push_back(after[rank].share);
    rounds_ = std::max(rounds_, sums.size());
    is_all_gather_ &=
        share.parts == 1 && after_[rank].parts == after.size() && std::cmp_equal(after_[rank].index, rank);
    if (after[rank].sums != after[rank_].sums) continue;
    // Neighbours may hold the same sums, for other elements.
    if (terms.empty() || terms.back() != sums.back()) terms.insert(terms.end(), sums.begin(), sums.end());
    partners_.push_back({rank, terms.size() - sums.size(), sums.size()});
    if (rank == rank_) own_first_term_ = partners_.back().first_term;
  }
  terms_ = terms.size();
  PlanAdditions(WalkTree(terms, replicas));
}

void TreeStage::PlanAdditions(const TreeWalk& walk) {
  std::vector<size_t> heights;  // Of the subtrees in results_, which is the walk's stack.
  for (size_t term = 0; term < walk.additions.size(); ++term) {
    results_.push_back(term);
    heights.push_back(0);
    for (int left = walk.additions[term]; left > 0; --left, results_.pop_back(), heights.pop_back()) {
      size_t& height = heights.end()[-2];
      height = 1 + std::max(height, heights.back());
      levels_.resize(std::max(levels_.size(), height));
      levels_[height - 1].emplace_back(results_.end()[-2], results_.back());
    }
  }
}

// This rank's new share of every term, from left to right. Its own stay where they are, if they cover that.
absl::StatusOr<std::vector<at::Tensor>> TreeStage::Collect(std::span<const at::Tensor> sums, size_t count,
                                                           std::string_view label) {
  const comm::Slice held = before_[rank_].Of(count), own = after_[rank_].Of(count);
  const comm::Slice kept = Overlap(held, own, held.offset);
  const size_t staying = kept.count == own.count ? sums.size() : 0;
  const at::Tensor inbox = inbox_.Get((terms_ - staying) * own.count, sums[0].options());
  const auto place_of = [&](size_t term) { return (term < own_first_term_ ? term : term - staying) * own.count; };
  const auto stays = [&](size_t term) { return term >= own_first_term_ && term < own_first_term_ + staying; };
  for (size_t round = 0; round < rounds_; ++round) {
    std::vector<comm::Slice> to(collectives_.size()), from(collectives_.size());
    for (const auto& [peer, first_term, terms] : partners_) {
      if (round < sums.size() && (peer != rank_ || staying == 0))
        to[peer] = Overlap(held, after_[peer].Of(count), held.offset);
      if (round >= terms || stays(first_term + round)) continue;
      from[peer] = Overlap(before_[peer].Of(count), own, own.offset);
      from[peer].offset += place_of(first_term + round);
    }
    RETURN_IF_ERROR(collectives_.AllToAll(sums[round < sums.size() ? round : 0], to, inbox, from, label));
  }
  std::vector<at::Tensor> terms;
  for (size_t term = 0; term < terms_; ++term) {
    terms.push_back(stays(term) ? sums[term - own_first_term_].narrow(0, kept.offset, kept.count)
                                : inbox.narrow(0, place_of(term), own.count));
  }
  return terms;
}

absl::StatusOr<std::vector<at::Tensor>> TreeStage::Add(std::span<const at::Tensor> sums, size_t count,
                                                       const at::Tensor& result, int divisor, std::string_view label) {
  ASSIGN_OR_RETURN(const std::vector<at::Tensor> terms, Collect(sums, count, label));
  // Level by level, as a GPU makes all additions of a level in one launch.
  for (const Level& level : std::span(levels_).first(levels_.size() - (result.defined() ? 1 : 0))) {
    std::vector<at::Tensor> lefts, rights;
    for (const auto [left, right] : level) {
      lefts.push_back(terms[left]);
      rights.push_back(terms[right]);
    }
    AddEach(lefts, rights);
  }
  std::vector<at::Tensor> results;
  if (result.defined()) {
    const auto [left, right] = levels_.back()[0];
    AddAndDivide(terms[left], terms[right], divisor, results.emplace_back(result));
  } else {
    for (const size_t term : results_) results.push_back(terms[term]);
  }
  return results;
}

absl::Status TreeStage::Spread(const at::Tensor& values, std::string_view label) {
  const size_t count = values.numel();
  if (is_all_gather_ && count % collectives_.size() == 0) return collectives_.AllGather(values, label);
  std::vector<comm::Slice> to(collectives_.size()), from(collectives_.size());
  for (const Partner& partner : partners_) {
    if (partner.rank == rank_) continue;
    to[partner.rank] = Overlap(after_[rank_].Of(count), before_[partner.rank].Of(count));
    from[partner.rank] = Overlap(after_[partner.rank].Of(count), before_[rank_].Of(count));
  }
  return collectives_.AllToAll(values, to, values, from, label);
}

}  // namespace lockstep::trainers
