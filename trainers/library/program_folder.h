#ifndef TRAINERS_LIBRARY_PROGRAM_FOLDER_H_
#define TRAINERS_LIBRARY_PROGRAM_FOLDER_H_

#include <filesystem>
#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "trainers/record/replay.h"
#include "trainers/record/run_folder.h"

namespace lockstep::trainers {

struct ProgramFolder {
  std::unique_ptr<RunFolder> folder;
  std::string checkpoint;  // Empty if the run starts from its first step.
  bool resumed = false;
};

// Makes the folder of a program with its own loop, or opens it if it holds a run of the same settings. Then `summary`
// takes over what stays with that run.
absl::StatusOr<ProgramFolder> OpenProgramFolder(const std::filesystem::path& out, const std::string& name,
                                                Summary& summary);

// Refuses a program that is not the one of the replayed run. The result has only the checkpoint to replay from.
absl::StatusOr<ProgramFolder> ReadReplayedFolder(const Replay& replay, const Summary& summary);

}  // namespace lockstep::trainers

#endif  // TRAINERS_LIBRARY_PROGRAM_FOLDER_H_
