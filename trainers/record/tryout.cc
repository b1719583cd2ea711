#include "trainers/record/tryout.h"

#include <cstdlib>

#include "absl/strings/str_cat.h"
#include "base/files.h"

namespace lockstep::trainers {

std::optional<Tryout> Tryout::FromVariables() {
  const char *run = std::getenv(kTryoutRunVariable), *steps = std::getenv(kTryoutStepsVariable);
  if (run == nullptr || steps == nullptr) return std::nullopt;
  return Tryout{run, std::strtoll(steps, nullptr, 10), std::getenv(kTryoutKillVariable) != nullptr};
}

absl::Status Tryout::TellProcesses(int64_t fewest, int64_t most) const {
  return WriteFileAtomically(run.parent_path() / kProcessesFile, absl::StrCat(fewest, " ", most));
}

}  // namespace lockstep::trainers
