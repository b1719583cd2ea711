#include <unistd.h>

#include <cstdlib>
#include <random>

#include "absl/strings/numbers.h"
#include "base/sha256.h"
#include "base/status.h"
#include "base/text.h"
#include "comm/agent/agent.h"
#include "comm/agent/mpi_session.h"
#include "comm/job.h"
#include "comm/membership/diagnosis.h"
#include "experiments/run/worker.h"
#include "tools/cli/commands.h"
#include "tools/cli/launcher/cluster_flags.h"
#include "tools/cli/launcher/launch_id.h"
#include "tools/cli/launcher/shared_folder.h"
#include "tools/cli/machine.h"
#include "tools/cli/setting_flags.h"
#include "trainers/record/run_folder.h"
#include "trainers/settings/settings.h"

namespace lockstep::tools {
namespace {

using experiments::Launch;
using experiments::Request;
using Clock = std::chrono::system_clock;

// When Lockstep's launcher started, in nanoseconds, then a random number. It tells one launch from another.
constexpr char kLaunchVariable[] = "LOCKSTEP_LAUNCH";

int ExitStatusOf(const absl::Status& error) { return comm::MayPass(error.code()) ? 1 : comm::kExitDoNotRestart; }

absl::StatusOr<Request> ToRequest(const Arguments& arguments) {
  Request request{.flags = GivenSettings(arguments),
                  .out = arguments.Last("out").value_or(""),
                  .resume = arguments.Last("resume").value_or(""),
                  .trace = arguments.Last("trace").value_or("")};
  for (const char* flag : {"out", "resume", "trace"}) {
    if (arguments.Last(flag) == "") return Invalid("--", flag, " needs a path.");
  }
  if (arguments.positional.size() > 1) {
    return Invalid("`lockstep train` takes one file, and '", arguments.positional[1], "' would be a second.");
  }
  if (!arguments.positional.empty()) request.file = arguments.positional[0];
  request.continue_run = arguments.Last("continue") == "true";
  request.pin = arguments.Last("pin") == "true";
  if (request.pin && request.file.empty()) return Invalid("--pin needs the experiment's file.");
  if (request.continue_run && (request.out.empty() || !request.resume.empty())) {
    return Invalid("--continue needs --out=DIR, the folder to start or go on in, and takes the place of --resume.");
  }
  if (request.file.empty() && request.resume.empty())
    return Invalid("name an experiment's TOML file, or a run with --resume.");
  std::error_code ignored;
  if (!request.resume.empty() && !request.out.empty() &&
      std::filesystem::weakly_canonical(request.out / "", ignored) !=
          std::filesystem::weakly_canonical(request.resume / "", ignored)) {
    return Invalid(
        "a resumed run goes on in its own folder, so --out can't name another.\nCopy the folder first, and resume the "
        "copy.");
  }
  return request;
}

// The settings as far as this host can know them: only the first has the folder of a run to resume.
absl::StatusOr<Config> KnownConfig(const Request& request, const Launch& launch, bool first_host) {
  const bool continues = request.continue_run && launch.nodes == 1 && trainers::IsRunFolder(request.out);
  if ((request.resume.empty() && !continues) || !first_host) return experiments::NewConfig(request);
  const absl::StatusOr<experiments::RunRecord> run = experiments::ReadRun(continues ? request.out : request.resume);
  absl::StatusOr<Config> config = run.ok() ? experiments::ResumedConfig(*run, request, launch.placed()) : run.status();
  // With other ranks to tell, the job reports what is wrong with the run.
  return config.ok() || (!launch.environment && launch.nodes == 1) ? config : experiments::NewConfig(request);
}

// Of the settings that all ranks must share. Without paths, which are each host's own.
std::string SettingsDigest(const Config& config) {
  Sha256 digest;
  for (const Setting& setting : Settings()) {
    if (setting.role == Role::kLocal) continue;
    digest.Add(std::filesystem::path(setting.Text(config)).filename().string()).Add("\n");
  }
  return digest.Finish().substr(0, 16);
}

comm::JobOptions TrainingJobOptions(const Request& request, const Config& config) {
  comm::JobOptions options = JobOptionsOf(config);
  // On a resume only the first host knows the settings.
  if (request.resume.empty()) options.marks = {config.name, SettingsDigest(config)};
  options.last_resort = [](const absl::Status& error) {
    comm::PrintErrorOnce(error);
    fflush(stdout);
    _exit(ExitStatusOf(error));
  };
  return options;
}

// The same for every attempt at this run.
std::string LaunchId(const Request& request, const Config& config) {
  const char* own = std::getenv(kLaunchVariable);
  std::string launcher = BatchJobId().value_or(own != nullptr ? own : TorchrunId().value_or(""));
  if (launcher.empty() || !request.out.empty()) return launcher;
  // A script may train several, and no folder is named to tell them apart.
  return absl::StrCat(launcher, "/", config.name, "/", SettingsDigest(config));
}

bool WasRestarted(const Request& request, const Launch& launch, const std::string& launch_id) {
  if (WasRequeued() || (launch.environment && launch.environment->restarts > 0)) return true;
  // A torchrun doesn't count a restart that another node's failure has caused.
  const std::optional<std::filesystem::path> earlier =
      TorchrunId() ? trainers::RunFolder::FindLaunch(request.out, launch_id) : std::nullopt;
  const absl::StatusOr<experiments::RunRecord> run = earlier ? experiments::ReadRun(*earlier) : absl::NotFoundError("");
  return run.ok() && run->summary.status != "finished";
}

// Rank 0 warns, once, of the rank that has the fewest cores.
absl::Status WarnOfPinning(comm::Job& job, const Launch& launch, const Config& config) {
  ASSIGN_OR_RETURN(const std::vector<std::string> cores, job.Gather(absl::StrCat(comm::AllowedCores())));
  if (job.rank() > 0) return absl::OkStatus();
  const auto fewest = std::ranges::min_element(cores, {}, [](const std::string& count) { return std::stoi(count); });
  const std::optional<std::string> warning = comm::PinningWarning(
      launch.environment ? launch.environment->launcher : comm::Launcher::kLockstep, config.threads, std::stoi(*fewest),
      comm::NameRanks({static_cast<int>(fewest - cores.begin())}, job.hosts()));
  if (warning) PrintWarning(*warning);
  return absl::OkStatus();
}

int Work(Request request, const Launch& launch, const Config& config, Clock::time_point started) {
  if (const char* id = std::getenv(kLaunchVariable); id != nullptr && launch.environment && !launch.foreign()) {
    started = Clock::time_point(std::chrono::nanoseconds(std::strtoll(id, nullptr, 10)));
  }
  const std::string launch_id = LaunchId(request, config);
  const absl::StatusOr<std::unique_ptr<comm::Job>> job =
      comm::Job::Join(launch.environment, TrainingJobOptions(request, config));
  const absl::Status joined = job.ok() ? WarnOfPinning(**job, launch, config) : job.status();
  request.restarted = WasRestarted(request, launch, launch_id);
  const absl::StatusOr<int> signal =
      joined.ok() ? experiments::RunWorker(**job, {request, launch, SurveyMachine, launch_id, started}) : joined;
  if (signal.ok()) return *signal == 0 ? 0 : 128 + *signal;
  comm::PrintErrorOnce(signal.status());
  return ExitStatusOf(signal.status());
}

absl::StatusOr<int> Train(const Arguments& arguments) {
  const Clock::time_point started = Clock::now();
  ASSIGN_OR_RETURN(const Request request, ToRequest(arguments));
  ASSIGN_OR_RETURN(const comm::Cluster cluster, ParseElasticCluster(arguments));
  if (cluster.elastic && !request.trace.empty())
    return Invalid("--trace follows a fixed set of ranks, so it can't go with an elastic run.");
  Launch launch{.nodes = cluster.nnodes,
                .processes_per_node = cluster.nproc_per_node,
                .elastic = cluster.elastic,
                .min_nodes = cluster.min_nodes};
  ASSIGN_OR_RETURN(launch.environment, WorkerEnvironment(cluster));
  const bool first_host = launch.environment ? launch.environment->rank == 0 : cluster.node_rank == 0;
  ASSIGN_OR_RETURN(Config config, KnownConfig(request, launch, first_host));
  if (launch.environment) return Work(request, launch, config, started);

  if (!request.resume.empty() && cluster.nnodes > 1) {
    if (!cluster.nproc_per_node && !request.flags.contains("processes")) {
      return Invalid(
          "the other nodes can't see the run's folder, so they can't tell how many processes to start.\nAdd "
          "--nproc-per-node.");
    }
    if (!first_host || !cluster.numbered)
      config.replicas =
          std::max<int64_t>({config.replicas, config.processes, cluster.nnodes * cluster.nproc_per_node.value_or(1)});
  }
  ASSIGN_OR_RETURN(const experiments::Placement placement, experiments::Place(config, SurveyMachine(config), launch));
  if (placement.config.processes == 1 && cluster.max_restarts == 0 && !cluster.elastic)
    return Work(request, launch, config, started);
  if (placement.config.comm == "mpi") comm::SpareUcxHooks(cluster);
  ASSIGN_OR_RETURN(const comm::Plugin plugin, comm::Plugin::Load(placement.config.comm));
  const std::string launch_id =
      absl::StrCat(std::chrono::nanoseconds(started.time_since_epoch()).count(), "-", std::random_device()());
  return comm::LaunchWorkers(
      {.cluster = cluster,
       .processes = placement.processes_per_node,
       .argv = arguments.argv,
       .variables = {{kLaunchVariable, launch_id}},
       .mpirun = plugin.info().launcher,
       .job_options = TrainingJobOptions(request, config),
       .folder = SharedFolderOf(request.resume.empty() ? request.out : request.resume),
       .takeover_flags = request.resume.empty() ? std::vector<std::string>{"--continue"} : std::vector<std::string>()});
}

}  // namespace

Command TrainCommand() {
  std::vector<Flag> flags = {
      {"out", "DIR", "The run's folder, new or empty [runs/NAME-DATE-TIME]"},
      {"continue", "", "With --out: start the run, go on with it, or do nothing if it has finished"},
      {"resume", "RUN", "Go on with a run from its newest checkpoint"},
      {"pin", "", "Keep this run's digests beside the experiment's file, for later runs to be checked against"},
      {"trace", "FILE", "Write a timeline of all ranks, for Perfetto"},
  };
  for (const std::vector<Flag>& more : {SettingFlags(), ElasticClusterFlags()})
    flags.insert(flags.end(), more.begin(), more.end());
  return {.name = "train",
          .summary = "Train one experiment",
          .positional_name = "FILE.toml",
          .positional_help = "the experiment. Flags override it, and it overrides the [defaults].",
          .flags = std::move(flags),
          .footer =
              "Examples:\n"
              "  lockstep train experiments/mlp_mnist_4gpu.toml --comm=gloo --processes=3\n"
              "  lockstep train experiments/mlp_mnist_4gpu.toml --out=runs/mine --continue\n"
              "  lockstep train --resume=runs/mine --epochs=20",
          .run = Train,
          .error_status = comm::kExitDoNotRestart};
}

}  // namespace lockstep::tools
