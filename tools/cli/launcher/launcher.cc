#include "tools/cli/launcher/launcher.h"

#include <memory>

#include "absl/strings/str_cat.h"
#include "base/status.h"
#include "base/text.h"
#include "tools/cli/launcher/attempt.h"
#include "tools/cli/launcher/elastic/launcher.h"

namespace lockstep::tools {
namespace {

absl::StatusOr<int> RunAttempt(const LaunchPlan& plan, int restarts) {
  comm::LaunchEnvironment place = NodeEnvironment(plan, restarts);
  ASSIGN_OR_RETURN(const std::unique_ptr<Attempt> attempt, Attempt::Open(plan, place));
  for (int index = 0; index < plan.processes; ++index, ++place.rank) {
    place.local_rank = index;
    RETURN_IF_ERROR(attempt->Start(place, index));
  }
  const int status = attempt->Supervise();
  if (status != 1 || restarts == plan.cluster.max_restarts) return status;
  const int signal = attempt->Pause();
  return signal != 0 ? 128 + signal : status;
}

}  // namespace

absl::StatusOr<int> LaunchWorkers(const LaunchPlan& plan) {
  if (plan.cluster.elastic) return LaunchElasticWorkers(plan);
  for (int restarts = 0;; ++restarts) {
    absl::StatusOr<int> status = RunAttempt(plan, restarts);
    // The same as when workers fail to meet, which under MPI the launchers try first.
    if (absl::IsUnavailable(status.status())) {
      PrintError(status.status().message());
      status = 1;
    }
    if (!status.ok() || *status != 1 || restarts == plan.cluster.max_restarts) return status;
    PrintNote(absl::StrCat("restarting the workers (restart ", restarts + 1, " of ", plan.cluster.max_restarts, ")."));
  }
}

}  // namespace lockstep::tools
