#include "tools/cli/launcher/launch_id.h"

#include "absl/strings/str_cat.h"
#include "comm/launch/ancestry.h"
#include "comm/wire/network.h"

namespace lockstep::tools {
namespace {

std::string Value(const comm::Variables& variables, const std::string& name) {
  return variables.contains(name) ? variables.at(name) : "";
}

}  // namespace

std::optional<std::string> BatchJobId(const comm::Variables& variables) {
  const std::string job = Value(variables, "SLURM_JOB_ID");
  if (job.empty() || Value(variables, "ENVIRONMENT") != "BATCH") return std::nullopt;
  return absl::StrCat("slurm/", Value(variables, "SLURM_CLUSTER_NAME"), "/", job);
}

bool WasRequeued(const comm::Variables& variables) {
  const std::string count = Value(variables, "SLURM_RESTART_COUNT");
  return !count.empty() && count != "0";
}

std::optional<std::string> TorchrunId(const comm::Variables& variables) {
  constexpr char kRunId[] = "TORCHELASTIC_RUN_ID";
  if (!variables.contains(kRunId)) return std::nullopt;
  // The run id alone won't do: it is "none" by default, and people reuse their own.
  return absl::StrCat("torchrun/", comm::HostName(), "/", comm::LauncherThatSet(kRunId));
}

}  // namespace lockstep::tools
