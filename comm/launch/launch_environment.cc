#include "comm/launch/launch_environment.h"

#include <unistd.h>

#include <climits>
#include <cstdint>
#include <initializer_list>

#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "base/status.h"
#include "comm/launch/ancestry.h"
#include "comm/wire/host_name.h"

namespace lockstep::comm {
namespace {

// Reads variables and keeps the first error, so that each launcher's rules below read as a table.
class Reader {
 public:
  explicit Reader(const Variables& variables) : variables_(variables) {}

  std::string Text(const std::string& name) const {
    const auto found = variables_.find(name);
    return found == variables_.end() ? "" : found->second;
  }
  bool Has(const std::string& name) const { return !Text(name).empty(); }
  std::string Joined(std::initializer_list<const char*> names) const {
    std::string joined;
    for (const char* name : names) {
      if (Has(name)) absl::StrAppend(&joined, joined.empty() ? "" : ".", Text(name));
    }
    return joined;
  }

  std::optional<int> Optional(const std::string& name, int least = 0, int most = INT_MAX) {
    return Has(name) ? std::optional(Required(name, least, most)) : std::nullopt;
  }
  int Required(const std::string& name, int least = 0, int most = INT_MAX) {
    if (int value = 0; absl::SimpleAtoi(Text(name), &value) && value >= least && value <= most) return value;
    Note(Invalid("the environment variable ", name, Has(name) ? " is '" + Text(name) + "'" : " is not set",
                 ", and must be a whole number from ", least, most == INT_MAX ? " up" : absl::StrCat(" to ", most),
                 ".\nLaunchers set it. To run without one, unset the launcher's variables."));
    return least;
  }

  void Note(const absl::Status& status) { status_.Update(status); }
  const absl::Status& status() const { return status_; }

 private:
  const Variables& variables_;
  absl::Status status_;
};

struct Names {
  const char* rank;
  const char* size;
  const char* local_rank;
  const char* local_size;
  const char* master_addr = "MASTER_ADDR";
  const char* master_port = "MASTER_PORT";
};

LaunchEnvironment Read(Reader& in, Launcher launcher, const Names& names, std::string job_id) {
  const int size = in.Required(names.size, 1);
  return {.launcher = launcher,
          .rank = in.Required(names.rank, 0, size - 1),
          .size = size,
          .local_rank = in.Optional(names.local_rank),
          .one_host = !job_id.empty() && in.Optional(names.local_size) == size,
          .job_id = std::move(job_id),
          .master_addr = in.Text(names.master_addr),
          .master_port = in.Optional(names.master_port, 1, 65535).value_or(29500)};
}

LaunchEnvironment FromLockstep(Reader& in) {
  LaunchEnvironment result = Read(in, Launcher::kLockstep,
                                  {"LOCKSTEP_RANK", "LOCKSTEP_WORLD_SIZE", "LOCKSTEP_LOCAL_RANK", "",
                                   "LOCKSTEP_MASTER_ADDR", "LOCKSTEP_MASTER_PORT"},
                                  in.Text("LOCKSTEP_JOB_ID"));
  result.one_host = result.master_addr.empty();
  result.node_rank = in.Optional("LOCKSTEP_NODE_RANK");
  result.restarts = in.Optional("LOCKSTEP_RESTARTS").value_or(0);
  result.launcher_id = in.Text("LOCKSTEP_LAUNCHER_ID");
  result.elasticity = static_cast<Elasticity>(in.Optional("LOCKSTEP_ELASTICITY", 0, 2).value_or(0));
  result.min_nodes = in.Optional("LOCKSTEP_MIN_NODES", 1).value_or(1);
  result.max_nodes = in.Optional("LOCKSTEP_MAX_NODES").value_or(0);
  result.joining = in.Optional("LOCKSTEP_JOINING", 0, 1) == 1;
  return result;
}

LaunchEnvironment FromTorchrun(Reader& in) {
  LaunchEnvironment result = Read(in, Launcher::kTorchrun, {"RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE"},
                                  in.Text("TORCHELASTIC_RUN_ID"));
  if (result.one_host) absl::StrAppend(&result.job_id, ".", result.master_port);
  result.node_rank = in.Optional("GROUP_RANK");
  result.agent_store = in.Text("TORCHELASTIC_USE_AGENT_STORE") == "True";
  result.restarts = in.Optional("TORCHELASTIC_RESTART_COUNT").value_or(0);
  return result;
}

// Kubeflow starts one process a pod, and sets torchrun's flags as variables. Its RANK counts pods, but its WORLD_SIZE
// the workers that a torchrun would start in them.
LaunchEnvironment FromKubeflow(Reader& in) {
  if (absl::StrContains(in.Text("PET_NNODES"), ':')) {
    in.Note(Invalid("PET_NNODES is '", in.Text("PET_NNODES"),
                    "', an elastic job, whose pods only torchrun can number.\n",
                    "Put `torchrun --no-python` before the command."));
  }
  const char* rank = in.Has("PET_NODE_RANK") ? "PET_NODE_RANK" : "RANK";
  LaunchEnvironment result =
      Read(in, Launcher::kTorchrun, {rank, "PET_NNODES", "", "", "PET_MASTER_ADDR", "PET_MASTER_PORT"}, "");
  result.local_rank = 0;
  result.node_rank = result.rank;
  if (result.master_addr.empty()) result.master_addr = in.Text("MASTER_ADDR");
  if (!in.Has("PET_MASTER_PORT")) result.master_port = in.Optional("MASTER_PORT", 1, 65535).value_or(29500);
  return result;
}

LaunchEnvironment FromOpenMpi(Reader& in) {
  LaunchEnvironment result =
      Read(in, Launcher::kMpirun,
           {"OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_SIZE"},
           in.Joined({"PMIX_NAMESPACE", "OMPI_MCA_ess_base_jobid"}));
  // The namespace is made of a process id, which containers on one host can share. The server's port is unique.
  if (result.one_host) absl::StrAppend(&result.job_id, ".", in.Text("PMIX_SERVER_URI2"));
  return result;
}

// MPICH's and Intel MPI's mpirun. It has no name for a job, but a node's ranks descend from one proxy.
LaunchEnvironment FromHydra(Reader& in) {
  LaunchEnvironment result = Read(in, Launcher::kMpirun, {"PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID", "MPI_LOCALNRANKS"},
                                  "hydra." + LauncherThatSet("MPI_LOCALRANKID"));
  if (!result.one_host) result.job_id.clear();
  return result;
}

LaunchEnvironment FromHorovodrun(Reader& in) {
  return Read(in, Launcher::kHorovodrun, {"HOROVOD_RANK", "HOROVOD_SIZE", "HOROVOD_LOCAL_RANK", "HOROVOD_LOCAL_SIZE"},
              in.Text("HOROVOD_GLOO_RENDEZVOUS_PORT"));
}

LaunchEnvironment FromSrun(Reader& in) {
  LaunchEnvironment result = Read(in, Launcher::kSrun, {"SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "SLURM_LOCALID", ""},
                                  in.Joined({"SLURM_JOB_ID", "SLURM_STEP_ID"}));
  result.one_host = in.Optional("SLURM_STEP_NUM_NODES") == 1;
  result.node_rank = in.Optional("SLURM_NODEID");
  if (result.master_addr.empty()) {
    const absl::StatusOr<std::string> first = FirstSlurmHost(in.Text("SLURM_STEP_NODELIST"));
    in.Note(first.status());
    result.master_addr = first.value_or("");
  }
  if (!in.Has("MASTER_PORT")) {
    // Jobs and steps that share a node get different ports, all below the ephemeral range.
    const int64_t job = in.Required("SLURM_JOB_ID");
    result.master_port = 20000 + (job * 37 + in.Optional("SLURM_STEP_ID").value_or(0)) % 9000;
  }
  return result;
}

// Launchers nest in this order from the inside, and the inner one passes on the outer one's variables.
std::optional<LaunchEnvironment> Innermost(Reader& in) {
  if (in.Has("LOCKSTEP_RANK")) return FromLockstep(in);
  if (in.Has("TORCHELASTIC_RUN_ID")) return FromTorchrun(in);
  if (in.Has("OMPI_COMM_WORLD_RANK")) return FromOpenMpi(in);
  if (in.Has("MPI_LOCALRANKID")) return FromHydra(in);
  if (in.Has("HOROVOD_RANK")) return FromHorovodrun(in);
  if (in.Has("PET_NNODES") && in.Text("PET_NNODES") != "1" && !in.Has("LOCAL_RANK")) return FromKubeflow(in);
  // A Python script may want Slurm's numbers under torchrun's names.
  const bool copies_slurm = in.Text("RANK") == in.Text("SLURM_PROCID") && !in.Has("MASTER_ADDR") &&
                            in.Text("WORLD_SIZE") == in.Text("SLURM_STEP_NUM_TASKS");
  if (in.Has("RANK") && in.Has("WORLD_SIZE") && !copies_slurm && (in.Has("LOCAL_RANK") || !in.Has("PET_NNODES")))
    return FromTorchrun(in);
  // Under `srun --pty`, only the first task has the terminal and runs what is typed. Steps that are started from there
  // inherit the variable, but not the terminal.
  const bool pty_shell = in.Has("SLURM_PTY_PORT") && in.Text("SLURM_PROCID") == "0" && TypedInAShell();
  if (in.Optional("SLURM_STEP_NUM_TASKS").value_or(1) > 1 && !pty_shell) return FromSrun(in);
  return std::nullopt;
}

}  // namespace

Variables ProcessVariables() {
  Variables variables;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string_view text = *entry;
    if (const size_t equals = text.find('='); equals != std::string_view::npos) {
      variables.emplace(text.substr(0, equals), text.substr(equals + 1));
    }
  }
  return variables;
}

std::string_view NameOf(Launcher launcher) {
  constexpr std::string_view kNames[] = {"lockstep", "torchrun", "mpirun", "srun", "horovodrun"};
  return kNames[static_cast<int>(launcher)];
}

absl::StatusOr<std::optional<LaunchEnvironment>> DetectLauncher(const Variables& variables) {
  Reader in(variables);
  std::optional<LaunchEnvironment> environment = Innermost(in);
  RETURN_IF_ERROR(in.status());
  if (environment && !environment->one_host) RETURN_IF_ERROR(CheckHostName(environment->master_addr, "MASTER_ADDR"));
  return environment;
}

Variables ToVariables(const LaunchEnvironment& environment) {
  const auto text = [](std::optional<int> value) { return value ? absl::StrCat(*value) : ""; };
  return {{"LOCKSTEP_RANK", text(environment.rank)},
          {"LOCKSTEP_WORLD_SIZE", text(environment.size)},
          {"LOCKSTEP_LOCAL_RANK", text(environment.local_rank)},
          {"LOCKSTEP_NODE_RANK", text(environment.node_rank)},
          {"LOCKSTEP_JOB_ID", environment.job_id},
          {"LOCKSTEP_MASTER_ADDR", environment.one_host ? "" : environment.master_addr},
          {"LOCKSTEP_MASTER_PORT", environment.one_host ? "" : text(environment.master_port)},
          {"LOCKSTEP_RESTARTS", text(environment.restarts)},
          {"LOCKSTEP_LAUNCHER_ID", environment.launcher_id},
          {"LOCKSTEP_ELASTICITY", text(static_cast<int>(environment.elasticity))},
          {"LOCKSTEP_MIN_NODES", text(environment.min_nodes)},
          {"LOCKSTEP_MAX_NODES", text(environment.max_nodes)},
          {"LOCKSTEP_JOINING", text(environment.joining)}};
}

std::string NewJobId() {
  uint64_t random = 0;
  getentropy(&random, sizeof(random));
  return absl::StrCat(getpid(), ".", absl::Hex(random));
}

absl::StatusOr<std::string> FirstSlurmHost(std::string_view node_list) {
  const auto malformed = [&] {
    return Invalid("can't read Slurm's node list '", node_list, "'.\nSet MASTER_ADDR to the step's first node.");
  };
  std::string host;
  // A name may hold several ranges, as in rack[1-2]-node[01-16].
  for (size_t at = 0; at < node_list.size() && node_list[at] != ','; ++at) {
    if (node_list[at] == ']') return malformed();
    if (node_list[at] != '[') {
      host += node_list[at];
      continue;
    }
    const size_t close = node_list.find(']', at);
    const size_t digits_end = node_list.find_first_not_of("0123456789", at + 1);
    if (close == std::string_view::npos || digits_end == at + 1) return malformed();
    host += node_list.substr(at + 1, digits_end - at - 1);
    at = close;
  }
  if (host.empty()) return malformed();
  return host;
}

}  // namespace lockstep::comm
