#include <unistd.h>

#include <cstdlib>

#include "absl/strings/str_split.h"
#include "base/files.h"
#include "base/status.h"
#include "comm/agent/agent.h"
#include "comm/control/grace.h"
#include "comm/plugin.h"
#include "comm/plugin_choice.h"
#include "experiments/run/request.h"
#include "tools/cli/commands.h"
#include "tools/cli/launcher/cluster_flags.h"
#include "tools/cli/launcher/shared_folder.h"
#include "tools/cli/setting_flags.h"

namespace lockstep::tools {
namespace {

// Says once what each worker would otherwise find out.
absl::Status CheckProgram(const std::string& name) {
  const auto runs = [](const std::filesystem::path& path) {
    std::error_code ignored;
    return access(path.c_str(), X_OK) == 0 && !std::filesystem::is_directory(path, ignored);
  };
  if (name.find('/') != name.npos)
    return runs(name) ? absl::OkStatus() : Invalid(name, " is no program that you may run.");
  const char* folders = std::getenv("PATH");
  for (const std::string_view folder : absl::StrSplit(folders ? folders : "/bin:/usr/bin", ':')) {
    if (runs(std::filesystem::path(folder) / name)) return absl::OkStatus();
  }
  return Invalid("there is no program '", name, "' on PATH.\nFor one in this folder, write ./", name, ".");
}

absl::StatusOr<int> Launch(const Arguments& arguments) {
  if (arguments.positional.empty()) return Invalid("name the program to start, after `--`.");
  RETURN_IF_ERROR(CheckProgram(arguments.positional[0]));
  ASSIGN_OR_RETURN(const comm::Cluster cluster, ParseElasticCluster(arguments));
  ASSIGN_OR_RETURN(const std::optional<comm::LaunchEnvironment> environment, WorkerEnvironment(cluster));
  if (const std::optional<std::string> grace = arguments.Last("grace")) {
    RETURN_IF_ERROR(comm::ParseGrace(*grace, "--grace").status());
    setenv(comm::kGraceVariable, grace->c_str(), /*overwrite=*/1);
  }
  setenv(comm::kGraceVariable, absl::StrCat(comm::kProgramGrace.count()).c_str(), /*overwrite=*/0);
  if (environment && cluster.elastic && environment->launcher != comm::Launcher::kLockstep) {
    return Invalid("--elastic needs `lockstep launch` to start the processes, and ",
                   comm::NameOf(environment->launcher), " has.\nHave it start one a node, and add --nproc-per-node.");
  }
  if (environment) {
    // Each worker starts as this command, and becomes the user's program.
    std::vector<char*> argv;
    for (const std::string& word : arguments.positional) argv.push_back(const_cast<char*>(word.c_str()));
    argv.push_back(nullptr);
    execvp(argv[0], argv.data());
    return FileError("start", arguments.positional[0]);
  }
  if (!cluster.nproc_per_node) return Invalid("say how many processes to start with --nproc-per-node.");
  ASSIGN_OR_RETURN(Config config, experiments::NewConfig({.flags = GivenSettings(arguments)}));
  comm::LaunchPlan plan{.cluster = cluster,
                        .processes = *cluster.nproc_per_node,
                        .argv = arguments.argv,
                        .job_options = JobOptionsOf(config),
                        .users_program = true,
                        .folder = SharedFolderOf(arguments.Last("out").value_or(""))};
  // As torchrun does. LibTorch would give each process a thread for every core.
  if (plan.processes > 1 && std::getenv("OMP_NUM_THREADS") == nullptr) plan.variables["OMP_NUM_THREADS"] = "1";
  config.comm = comm::NamedPlugin(config.comm);
  if (config.comm == "auto") {
    // Only the program knows its device. If it would take MPI even with GPUs, that has to be started here.
    ASSIGN_OR_RETURN(const comm::PluginChoice choice, comm::ChoosePlugin({.one_host = cluster.nnodes == 1, .gpus = 1}));
    if (choice.name == "mpi") config.comm = choice.name;
  }
  if (config.comm != "auto") {
    ASSIGN_OR_RETURN(const comm::Plugin plugin, comm::Plugin::Load(config.comm));
    plan.variables["LOCKSTEP_COMM"] = plugin.info().path;
    plan.mpirun = plugin.info().launcher;
  }
  return comm::LaunchWorkers(plan);
}

}  // namespace

Command LaunchCommand() {
  std::vector<Flag> flags = SettingFlags({"comm", "timeout"});
  flags.push_back({"grace", "SECONDS", "How long the other processes have to save their state after one fails [30]"});
  flags.push_back(
      {"out", "DIR", "The program's run folder. Nodes of an elastic run that share it can replace the first."});
  for (const Flag& flag : ElasticClusterFlags()) flags.push_back(flag);
  return {.name = "launch",
          .summary = "Start processes of your own program, which uses Lockstep as a library",
          .positional_name = "-- PROGRAM...",
          .positional_help = "the program and its arguments, after this command's flags.",
          .flags = std::move(flags),
          .footer = "Example:\n  lockstep launch --nproc-per-node=3 --comm=mpi -- ./my_training",
          .run = Launch,
          .error_status = comm::kExitDoNotRestart};
}

}  // namespace lockstep::tools
