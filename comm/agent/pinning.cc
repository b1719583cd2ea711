#include "comm/agent/pinning.h"

#include <sched.h>
#include <unistd.h>

#include "absl/strings/str_cat.h"
#include "base/text.h"

namespace lockstep::comm {

int AllowedCores() {
  cpu_set_t cores[8];
  if (sched_getaffinity(0, sizeof(cores), cores) != 0) return static_cast<int>(sysconf(_SC_NPROCESSORS_ONLN));
  return CPU_COUNT_S(sizeof(cores), cores);
}

std::optional<std::string> PinningWarning(Launcher launcher, int threads, int allowed_cores, std::string_view who) {
  if (allowed_cores >= threads) return std::nullopt;
  std::string way_out = "Lower --threads, or allow it more cores.";
  if (launcher == Launcher::kMpirun) way_out = "Give mpirun --bind-to none.";
  if (launcher == Launcher::kSrun) way_out = absl::StrCat("Give srun --cpus-per-task=", threads, ".");
  return absl::StrCat(who, " has ", threads, " threads but may use only ", Counted(allowed_cores, "core"),
                      ", which will be slow.\n", way_out);
}

}  // namespace lockstep::comm
