#include "trainers/pass.h"

#include "base/status.h"
#include "trainers/safeguards/audit.h"
#include "trainers/safeguards/recovery.h"

namespace lockstep::trainers {

absl::StatusOr<bool> Pass::Next(std::span<uint8_t> votes) {
  absl::StatusOr<bool> more = Advance(votes);
  while (!more.ok() && safeguards_.recovery != nullptr) {
    RETURN_IF_ERROR(safeguards_.recovery->RecoverStep(more.status()));
    stage_ = Stage::kNew;
    more = Advance(votes);
  }
  return more;
}

absl::StatusOr<bool> Pass::Advance(std::span<uint8_t> votes) {
  Audit* const audit = safeguards_.audit;
  if (stage_ == Stage::kNew) {
    RETURN_IF_ERROR(Begin());
  } else {
    if (audited_) audit->Note(replica());
    if (stage_ == Stage::kArbitrating) return audit->Judge(replica());
    ++turns_.begin;
  }
  if (turns_.size() == 0 && stage_ == Stage::kRepeating) BeginOwn();
  if (turns_.size() == 0) {
    RETURN_IF_ERROR(engine_.FinishStep(votes));
    ASSIGN_OR_RETURN(const std::optional<int> disputed, audited_ ? audit->Compare() : std::nullopt);
    if (!disputed) {
      if (safeguards_.recovery != nullptr) RETURN_IF_ERROR(safeguards_.recovery->CommitStep(log_));
      return false;
    }
    stage_ = Stage::kArbitrating;
    turns_ = {*disputed, *disputed + 1};
  }
  stage_ == Stage::kOwn ? engine_.BeginReplica(replica() - engine_.replicas().begin) : audit->BeginTrial(replica());
  return true;
}

absl::Status Pass::Begin() {
  engine_.BeginStep(position_, recording_);
  if (safeguards_.recovery != nullptr) safeguards_.recovery->BeginStep();
  std::optional<ReplicaRange> repeated;
  if (safeguards_.audit != nullptr) {
    ASSIGN_OR_RETURN(repeated, safeguards_.audit->BeginStep(position_));
  }
  audited_ = repeated.has_value();
  stage_ = Stage::kRepeating;
  turns_ = repeated.value_or(ReplicaRange());
  return absl::OkStatus();
}

void Pass::BeginOwn() {
  stage_ = Stage::kOwn;
  turns_ = engine_.replicas();
  log_.losses.clear();
  log_.figures.resize(earlier_figures_);
}

}  // namespace lockstep::trainers
