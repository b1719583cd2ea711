#ifndef TRAINERS_SESSION_ORIGIN_H_
#define TRAINERS_SESSION_ORIGIN_H_

#include <filesystem>
#include <memory>
#include <optional>

#include "absl/status/statusor.h"
#include "trainers/record/replay.h"
#include "trainers/record/run_folder.h"
#include "trainers/session/resume_proof.h"

namespace lockstep::trainers {

// What a start of a run goes on from. Only rank 0 has any of it, and finding it changes nothing in the folder.
struct Origin {
  // The run that `lockstep verify` asks for, or else the one in `folder`, which it locks. With neither, the run is new.
  static absl::StatusOr<Origin> Find(const std::optional<std::filesystem::path>& folder);

  // The next two need an earlier run.
  const std::filesystem::path& path() const { return replay ? replay->run() : folder->path(); }
  absl::Status ReadCheckpoint();
  // Gives `summary` the run's identity. What else stays with a run counts only if one of its steps does.
  void CarryInto(Summary& summary) const;

  std::optional<Summary> earlier;
  std::unique_ptr<Replay> replay;
  std::unique_ptr<RunFolder> folder;     // Null in a replay.
  std::optional<Checkpoint> checkpoint;  // None if the run starts from its first step.
  Evidence evidence;
  // Where no step follows the checkpoint, the one before it is rehearsed from this state.
  std::optional<Checkpoint> before_last_step;
};

}  // namespace lockstep::trainers

#endif  // TRAINERS_SESSION_ORIGIN_H_
