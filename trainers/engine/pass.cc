#include "trainers/engine/pass.h"

#include "base/status.h"
#include "trainers/safeguards/audit.h"
#include "trainers/safeguards/recovery.h"
#include "trainers/safeguards/self_test.h"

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
  if (stage_ == Stage::kNew) {
    RETURN_IF_ERROR(Begin());
  } else {
    if (check_ != nullptr) check_->Note(replica());
    if (stage_ == Stage::kArbitrating) return safeguards_.audit->Judge(replica());
    ++turn_;
  }
  if (turn_ == turns_.size() && stage_ == Stage::kRepeating) BeginOwn();
  if (turn_ == turns_.size()) {
    RETURN_IF_ERROR(engine_.FinishStep(votes));
    ASSIGN_OR_RETURN(const std::optional<int> disputed, check_ != nullptr ? check_->Compare() : std::nullopt);
    if (!disputed) {
      if (safeguards_.recovery != nullptr) RETURN_IF_ERROR(safeguards_.recovery->CommitStep(log_));
      return false;
    }
    stage_ = Stage::kArbitrating;
    turns_ = {*disputed, 1};
    turn_ = 0;
  }
  stage_ == Stage::kOwn ? engine_.BeginReplica(turn_) : check_->BeginTrial(replica());
  return true;
}

absl::Status Pass::Begin() {
  RETURN_IF_ERROR(engine_.Settle());
  engine_.BeginStep(position_, recording_);
  if (safeguards_.recovery != nullptr) safeguards_.recovery->BeginStep();
  std::optional<Replicas> repeated;
  check_ = nullptr;
  for (StepCheck* check : std::initializer_list<StepCheck*>{safeguards_.audit, safeguards_.self_test}) {
    if (check == nullptr || repeated) continue;
    ASSIGN_OR_RETURN(repeated, check->BeginStep(position_));
    if (repeated) check_ = check;
  }
  stage_ = Stage::kRepeating;
  turns_ = repeated.value_or(Replicas());
  turn_ = 0;
  return absl::OkStatus();
}

void Pass::BeginOwn() {
  stage_ = Stage::kOwn;
  turns_ = engine_.replicas();
  turn_ = 0;
  std::erase_if(log_.losses, [this](const StepLog::Loss& loss) { return loss.pass == position_.pass; });
  log_.figures.resize(earlier_figures_);
}

}  // namespace lockstep::trainers
