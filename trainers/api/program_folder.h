#ifndef TRAINERS_API_PROGRAM_FOLDER_H_
#define TRAINERS_API_PROGRAM_FOLDER_H_

#include <filesystem>

#include "absl/status/statusor.h"
#include "trainers/session/origin.h"

namespace lockstep::trainers {

// How the keys of a summary's description start. A schedule's settings may depend on the number of epochs.
inline constexpr char kDescribedTensor[] = "the tensor ", kDescribedSchedule[] = "the schedule ";

// Finds what a program with its own loop goes on from: nothing, unless `out` holds a run or one is to be replayed. It
// refuses a run of other settings, another module or other data. `summary` takes over what stays with the run.
// `restored` is as in Session::Start.
absl::Status FindProgramsOrigin(const std::filesystem::path& out, const std::optional<Progress>& restored, Origin& run,
                                Summary& summary);

}  // namespace lockstep::trainers

#endif  // TRAINERS_API_PROGRAM_FOLDER_H_
