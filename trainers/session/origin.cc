#include "trainers/session/origin.h"

#include "base/status.h"
#include "trainers/record/recorder.h"

namespace lockstep::trainers {

absl::StatusOr<Origin> Origin::Find(const std::optional<std::filesystem::path>& folder) {
  Origin origin;
  ASSIGN_OR_RETURN(origin.replay, Replay::FromVariables());
  if (origin.replay) {
    origin.earlier = origin.replay->summary();
  } else if (folder) {
    ASSIGN_OR_RETURN(origin.folder, RunFolder::Open(*folder));
    ASSIGN_OR_RETURN(origin.earlier, ReadSummary(*folder));
  }
  return origin;
}

absl::Status Origin::ReadCheckpoint() {
  ASSIGN_OR_RETURN(checkpoint, replay ? replay->ReadStart() : folder->ReadCheckpoint(earlier->run_id));
  return absl::OkStatus();
}

void Origin::CarryInto(Summary& summary) const {
  summary.run_id = earlier ? earlier->run_id : NewRunId();
  if (checkpoint && !replay) CarryOver(*earlier, summary);
}

}  // namespace lockstep::trainers
