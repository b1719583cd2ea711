#include "comm/plugin_choice.h"

#include <algorithm>
#include <cstdlib>

#include "base/status.h"

namespace lockstep::comm {

absl::StatusOr<PluginChoice> ChoosePlugin(const PluginNeeds& needs, const std::vector<std::string>& available) {
  const bool foreign = needs.launcher && needs.launcher != Launcher::kLockstep;
  // Another launcher may show each process only its own GPU.
  const bool shared_gpu = !foreign && needs.local_processes > needs.gpus;
  const struct {
    const char* name;
    bool suits;
    const char* reason;
  } candidates[] = {
      {"nccl", needs.gpus > 0 && !shared_gpu, "it is the fastest between GPUs"},
      {"mpi", needs.launcher == Launcher::kMpirun, "mpirun started the processes"},
      {"shm", needs.one_host, needs.gpus > 0 ? "NCCL can't be used here" : "shared memory is the fastest on one host"},
      {"gloo", true, "it works under any launcher"},
      {"mpi", !foreign, "this build has no Gloo"},
  };
  for (const auto& [name, suits, reason] : candidates) {
    if (suits && std::ranges::count(available, name) > 0) return PluginChoice{name, reason};
  }
  return Invalid("no plugin was found that suits this launch.\n`lockstep doctor` lists them, and --comm names one.");
}

std::string NamedPlugin(const std::string& comm) {
  const char* named = std::getenv("LOCKSTEP_COMM");
  return comm == "auto" && named != nullptr && *named != '\0' ? named : comm;
}

}  // namespace lockstep::comm
