#include <unistd.h>

#include <atomic>
#include <csignal>
#include <cstdlib>
#include <random>

#include "absl/strings/numbers.h"
#include "base/status.h"
#include "base/text.h"
#include "comm/job.h"
#include "experiments/run/worker.h"
#include "tools/commands.h"
#include "tools/launcher/cluster_flags.h"
#include "tools/launcher/launcher.h"
#include "tools/launcher/mpi_session.h"
#include "tools/machine.h"
#include "tools/setting_flags.h"

namespace lockstep::tools {
namespace {

using experiments::Config;
using experiments::Launch;
using experiments::Request;
using Clock = std::chrono::system_clock;

// When Lockstep's launcher started, in nanoseconds, then a random number. It tells one launch from another.
constexpr char kLaunchVariable[] = "LOCKSTEP_LAUNCH";

std::atomic<int> stop_signal = 0;

void OnSignal(int signal, siginfo_t* info, void* /*context*/) {
  // Only a second Ctrl-C from the keyboard ends the process at once. A launcher may pass the first one on.
  static std::atomic<int> typed = 0;
  if (info->si_code == SI_KERNEL && ++typed > 1) _exit(128 + signal);
  stop_signal = signal;
}

void CatchSignals() {
  struct sigaction action = {};
  action.sa_sigaction = OnSignal;
  action.sa_flags = SA_SIGINFO | SA_RESTART;
  for (const int signal : {SIGINT, SIGTERM}) sigaction(signal, &action, nullptr);
  std::signal(SIGXFSZ, SIG_IGN);  // A file size limit then gives an error, as a full disk does.
}

int ExitStatusOf(const absl::Status& error) {
  const bool may_pass = absl::IsUnavailable(error) || absl::IsAborted(error) || absl::IsInternal(error) ||
                        absl::IsUnknown(error) || absl::IsDeadlineExceeded(error) || absl::IsDataLoss(error);
  return may_pass ? 1 : kExitDoNotRestart;
}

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
  if (request.resume.empty() || !first_host) return experiments::NewConfig(request);
  const absl::StatusOr<experiments::RunRecord> run = experiments::ReadRun(request.resume);
  absl::StatusOr<Config> config = run.ok() ? experiments::ResumedConfig(*run, request, launch.placed()) : run.status();
  // With other ranks to tell, the job reports what is wrong with the run.
  return config.ok() || (!launch.environment && launch.nodes == 1) ? config : experiments::NewConfig(request);
}

absl::StatusOr<int> Work(const Request& request, const Launch& launch, const Config& config,
                         Clock::time_point started) {
  std::string launch_id;
  if (launch.foreign()) {
    // A launcher's restarted workers have the same parent as the first ones.
    launch_id = absl::StrCat(launch.environment->job_id, "/", getppid());
    const std::optional<std::string> warning = PinningWarning(launch.environment->launcher, config.threads);
    if (warning && launch.environment->local_rank.value_or(0) == 0) PrintWarning(*warning);
  } else if (const char* id = std::getenv(kLaunchVariable); id != nullptr && launch.environment) {
    launch_id = id;
    started = Clock::time_point(std::chrono::nanoseconds(std::strtoll(id, nullptr, 10)));
  }
  const absl::StatusOr<std::unique_ptr<comm::Job>> job = comm::Job::Join(launch.environment, JobOptionsOf(config));
  const absl::StatusOr<int> signal =
      job.ok() ? experiments::RunWorker(**job, {request, launch, SurveyMachine, launch_id, started, CatchSignals,
                                                [] { return stop_signal.load(); }})
               : job.status();
  if (signal.ok()) return *signal == 0 ? 0 : 128 + *signal;
  comm::PrintErrorOnce(signal.status());
  return ExitStatusOf(signal.status());
}

absl::StatusOr<int> Train(const Arguments& arguments) {
  const Clock::time_point started = Clock::now();
  ASSIGN_OR_RETURN(const Request request, ToRequest(arguments));
  ASSIGN_OR_RETURN(const Cluster cluster, ParseCluster(arguments));
  Launch launch{.nodes = cluster.nnodes, .processes_per_node = cluster.nproc_per_node};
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
    if (!first_host)
      config.replicas =
          std::max<int64_t>({config.replicas, config.processes, cluster.nnodes * cluster.nproc_per_node.value_or(1)});
  }
  ASSIGN_OR_RETURN(const experiments::Placement placement, experiments::Place(config, SurveyMachine(config), launch));
  if (placement.config.processes == 1 && cluster.max_restarts == 0) return Work(request, launch, config, started);
  if (placement.config.comm == "mpi") SpareUcxHooks(cluster);
  ASSIGN_OR_RETURN(const comm::Plugin plugin, comm::Plugin::Load(placement.config.comm));
  const std::string launch_id =
      absl::StrCat(std::chrono::nanoseconds(started.time_since_epoch()).count(), "-", std::random_device()());
  return LaunchWorkers({.cluster = cluster,
                        .processes = static_cast<int>(placement.config.processes / cluster.nnodes),
                        .argv = arguments.argv,
                        .variables = {{kLaunchVariable, launch_id}},
                        .mpirun = plugin.info().launcher,
                        .job_options = JobOptionsOf(config)});
}

}  // namespace

Command TrainCommand() {
  std::vector<Flag> flags = {
      {"out", "DIR", "The run's folder, new or empty [runs/NAME-DATE-TIME]"},
      {"resume", "RUN", "Go on with a run from its newest checkpoint"},
      {"trace", "FILE", "Write a timeline of all ranks, for Perfetto"},
  };
  for (const std::vector<Flag>& more : {SettingFlags(), ClusterFlags()})
    flags.insert(flags.end(), more.begin(), more.end());
  return {.name = "train",
          .summary = "Train one experiment",
          .positional_name = "FILE.toml",
          .positional_help = "the experiment. Flags override it, and it overrides the [defaults].",
          .flags = std::move(flags),
          .footer =
              "Examples:\n"
              "  lockstep train experiments/mlp_mnist_4gpu.toml --comm=gloo --processes=3\n"
              "  lockstep train --resume=runs/mine --epochs=20",
          .run = Train,
          .error_status = kExitDoNotRestart};
}

}  // namespace lockstep::tools
