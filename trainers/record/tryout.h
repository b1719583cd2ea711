#ifndef TRAINERS_RECORD_TRYOUT_H_
#define TRAINERS_RECORD_TRYOUT_H_

#include <cstdint>
#include <filesystem>
#include <optional>

#include "absl/status/statusor.h"

// `lockstep check` starts a program with these variables set. Its Run then takes a few steps in another folder, and
// ends the process.
namespace lockstep::trainers {

inline constexpr char kTryoutRunVariable[] = "LOCKSTEP_CHECK";
inline constexpr char kTryoutStepsVariable[] = "LOCKSTEP_CHECK_STEPS";
inline constexpr char kTryoutKillVariable[] = "LOCKSTEP_CHECK_KILL";

// Beside the run's folder. It holds the fewest and the most processes that the program takes.
inline constexpr char kProcessesFile[] = "processes";

struct Tryout {
  // Nothing unless the variables ask for one.
  static std::optional<Tryout> FromVariables();

  absl::Status TellProcesses(int64_t fewest, int64_t most) const;

  std::filesystem::path run;
  int64_t steps = 0;
  bool is_killed = false;  // Soon after a checkpoint in its middle.
};

}  // namespace lockstep::trainers

#endif  // TRAINERS_RECORD_TRYOUT_H_
