#ifndef TRAINERS_LIBRARY_PROGRAM_FOLDER_H_
#define TRAINERS_LIBRARY_PROGRAM_FOLDER_H_

#include <filesystem>
#include <memory>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "trainers/library/resume_proof.h"
#include "trainers/record/replay.h"
#include "trainers/record/run_folder.h"

namespace lockstep::trainers {

// How the keys of a summary's description start. A schedule's settings may depend on the number of epochs.
inline constexpr char kDescribedTensor[] = "the tensor ", kDescribedSchedule[] = "the schedule ";

struct ProgramFolder {
  std::unique_ptr<RunFolder> folder;
  std::optional<Checkpoint> checkpoint;  // None if the run starts from its first step.
  bool resumed = false;
  Evidence evidence;
  // Where no step follows the checkpoint, the one before it is rehearsed from this state.
  std::optional<Checkpoint> before_last_step;
};

// Makes the folder of a program with its own loop, or opens it if it holds a run of the same settings, module and data.
// Then `summary` takes over what stays with that run.
absl::StatusOr<ProgramFolder> OpenProgramFolder(const std::filesystem::path& out, const std::string& name,
                                                Summary& summary);

// Refuses a program that is not the one of the replayed run. The result has only the checkpoint to replay from.
absl::StatusOr<ProgramFolder> ReadReplayedFolder(const Replay& replay, const Summary& summary);

}  // namespace lockstep::trainers

#endif  // TRAINERS_LIBRARY_PROGRAM_FOLDER_H_
