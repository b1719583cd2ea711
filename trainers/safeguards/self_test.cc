#include "trainers/safeguards/self_test.h"

#include <algorithm>

#include "base/packing.h"
#include "base/status.h"

namespace lockstep::trainers {

absl::StatusOr<std::optional<Replicas>> SelfTest::BeginStep(Position position) {
  step_ = position.index + 1;
  engine_.set_checksummed(false);
  if (step_ != kHistoryStep && (step_ != kBuffersStep || !HasBuffersBesidesBatchNorm(engine_.model())))
    return std::nullopt;
  ASSIGN_OR_RETURN(const std::vector<std::string> votes, job_.AllGather(skipped_ ? "skip" : ""));
  if (std::ranges::count(votes, "skip") > 0) return std::nullopt;
  ASSIGN_OR_RETURN(const at::Tensor rows, engine_.GatherBuffers());
  RETURN_IF_ERROR(engine_.collectives().Drain());
  replica_ = engine_.ReplicasOf(NextRank(job_.rank())).back();
  const at::Tensor usual = rows[replica_ % rows.size(0)];
  trial_buffers_ = step_ == kBuffersStep ? BuffersOfOtherStrategy(rows) : usual;
  has_other_buffers_ = !trial_buffers_.equal(usual);
  tried_.reset();
  engine_.set_checksummed(true);
  return Replicas{replica_, 1};
}

at::Tensor SelfTest::BuffersOfOtherStrategy(const at::Tensor& rows) const {
  // What the program writes between steps reaches all replicas under both strategies.
  const bool keeps_own = engine_.shares_buffers() && left_.replica == replica_ && left_.shared.equal(rows[0]);
  return keeps_own ? left_.own : rows[0];
}

void SelfTest::Note(int /*replica*/) {
  own_ = engine_.ReplicaChecksum();
  if (tried_) return;
  tried_ = own_;
  left_ = {.own = engine_.CurrentBuffers().clone()};
}

absl::StatusOr<std::optional<int>> SelfTest::Compare() {
  engine_.set_checksummed(false);
  RETURN_IF_ERROR(engine_.collectives().Drain());
  left_.replica = replica_;
  left_.shared = engine_.FirstBuffers().clone();
  ASSIGN_OR_RETURN(const std::vector<std::string> by_rank, job_.AllGather(Packer().Add(own_).bytes()));
  const bool differs = tried_ != static_cast<uint32_t>(Unpacker(by_rank[NextRank(job_.rank())]).Take());
  if (differs && !has_other_buffers_) hooks_.disclaim(Finding());
  ASSIGN_OR_RETURN(const std::vector<std::string> ties, job_.AllGather(differs && has_other_buffers_ ? "tied" : ""));
  if (std::ranges::count(ties, "tied") > 0) RETURN_IF_ERROR(hooks_.tie_to_strategy());
  return std::nullopt;
}

std::string SelfTest::Finding() const {
  const std::string suspects = hooks_.suspects ? hooks_.suspects() : "";
  return absl::StrCat("Replica ", replica_, " was computed twice in step ", step_, ", and gave two results. ",
                      suspects.empty()
                          ? "Look for a generator, a counter or a stream of your own in the loop over replicas, or for "
                            "something that differs between processes."
                          : suspects);
}

}  // namespace lockstep::trainers
