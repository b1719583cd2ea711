#include "comm/agent/pinning.h"

#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <bit>
#include <sstream>

#include "absl/strings/str_cat.h"
#include "base/cgroups.h"
#include "base/files.h"
#include "base/text.h"

namespace lockstep::comm {

std::string CoreMask() {
  cpu_set_t cores[8];
  if (sched_getaffinity(0, sizeof(cores), cores) != 0) return "";
  return {reinterpret_cast<const char*>(cores), sizeof(cores)};
}

int AllowedCores(const std::filesystem::path& root) {
  int64_t cores = 0;
  for (const unsigned char byte : CoreMask()) cores += std::popcount(byte);
  if (cores == 0) cores = sysconf(_SC_NPROCESSORS_ONLN);
  for (const std::filesystem::path& group : CgroupFolders("cpu", root)) {
    // The first file is version 2's, and has both numbers.
    std::stringstream numbers;
    for (const char* file : {"cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us"})
      numbers << ReadFile(group / file).value_or("") << ' ';
    if (int64_t quota = 0, period = 0; numbers >> quota >> period && quota > 0 && period > 0)
      cores = std::clamp<int64_t>(quota / period, 1, cores);
  }
  return static_cast<int>(cores);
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
