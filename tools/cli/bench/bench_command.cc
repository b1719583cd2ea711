#include "tools/cli/bench/bench_command.h"

#include <dlfcn.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <filesystem>
#include <set>

#include "absl/strings/str_format.h"
#include "base/files.h"
#include "base/status.h"
#include "base/text.h"
#include "comm/agent/agent.h"
#include "comm/job.h"
#include "comm/plugin.h"
#include "models/torch_errors.h"
#include "tools/cli/bench/bench_settings.h"
#include "tools/cli/bench/direct.h"
#include "tools/cli/bench/gpu_memory.h"
#include "tools/cli/bench/measurement.h"
#include "tools/cli/launcher/cluster_flags.h"

namespace lockstep::tools {
namespace {

// Beside the plugin in an installation, or else where Bazel builds it. Null if the plugin has none.
const DirectLibrary* LoadDirect(const comm::PluginInfo& plugin) {
  for (const std::filesystem::path& folder : {plugin.path.parent_path(), ProgramPath().parent_path() / "cli/bench"}) {
    const std::filesystem::path path = folder / absl::StrCat("libdirect_", plugin.name, ".so");
    if (void* library = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL | (plugin.name == "gloo" ? RTLD_DEEPBIND : 0))) {
      return static_cast<const DirectLibrary*>(dlsym(library, "lockstep_direct"));
    }
  }
  return nullptr;
}

// Connects it as if it were a plugin, which gives it the job's store and address.
absl::Status ConnectDirect(const DirectLibrary& direct, const comm::Plugin& plugin, comm::Job& job) {
  static LockstepPlugin table = plugin.table();
  table.create = direct.create;
  table.destroy = direct.destroy;
  table.abort = [](LockstepComm*) {};
  table.shutdown = [](LockstepError*) -> LockstepCode { return LOCKSTEP_OK; };
  ASSIGN_OR_RETURN(const comm::Plugin stand_in, comm::Plugin::FromTable(&table, plugin.info().path));
  return job.Connect(stand_in).status();
}

absl::Status CheckFits(const BenchSettings& settings, const comm::Job& job) {
  if (settings.trials[0].root >= job.size()) {
    return Invalid("--root is ", settings.trials[0].root, ", but the ranks are 0 to ", job.size() - 1, ".");
  }
  if (settings.processes.value_or(job.size()) != job.size()) {
    return Invalid("--processes is ", *settings.processes, ", but ", job.size(), " were started.\nLeave it out.");
  }
  const size_t largest = std::ranges::max(settings.trials, {}, &Trial::bytes).bytes;
  const size_t memory = sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
  // Two buffers, and about as much again inside the library.
  if (largest <= memory / 4 / job.local_size()) return absl::OkStatus();
  return Invalid("buffers of ", largest, " bytes for ", Counted(job.local_size(), "rank"), " don't fit in ",
                 memory >> 20, " MiB of memory.\nLower --maxbytes.");
}

std::string Heading(Collective collective) {
  constexpr char kFormat[] = "#%11s %12s %9s %6s %5s %10s %7s %7s %7s %10s %8s\n";
  return absl::StrCat(
      "#\n# ", kCollectiveNames[static_cast<int>(collective)], "\n",
      absl::StrFormat(kFormat, "size", "count", "type", "redop", "root", "time", "algbw", "busbw", "#wrong", "direct",
                      "extra"),
      absl::StrFormat(kFormat, "(B)", "(elements)", "", "", "", "(us)", "(GB/s)", "(GB/s)", "", "(us)", "(%)"));
}

std::string Row(const Trial& trial, const Measurement& result, int ranks) {
  const double bandwidth = static_cast<double>(result.bytes) / result.seconds / 1e9;
  const std::optional<double> direct = result.direct_seconds;
  return absl::StrFormat("%12d %12d %9s %6s %5d %10.2f %7.2f %7.2f %7s %10s %8s\n", result.bytes, result.count,
                         trial.collective == Collective::kBarrier ? "none" : kTypeNames[static_cast<int>(trial.dtype)],
                         trial.collective == Collective::kAllReduce ? kOpNames[static_cast<int>(trial.op)] : "none",
                         trial.collective == Collective::kBroadcast ? trial.root : -1, result.seconds * 1e6, bandwidth,
                         bandwidth * BusFactor(trial.collective, ranks),
                         result.wrong ? absl::StrCat(*result.wrong) : "N/A",
                         direct ? absl::StrFormat("%.2f", *direct * 1e6) : "N/A",
                         direct ? absl::StrFormat("%+.1f", (result.seconds / *direct - 1) * 100) : "N/A");
}

// The flags and collectives, which differing nodes would otherwise find out about by a failed collective.
std::map<std::string, std::string> Facts(const BenchSettings& settings, const Arguments& arguments) {
  std::map<std::string, std::string> facts;
  for (const Flag& flag : BenchFlags()) {
    if (!flag.short_name.empty()) facts["--" + flag.name] = arguments.Last(flag.name).value_or("");
  }
  for (const std::string& word : arguments.positional) facts["the collectives"] += word + " ";
  facts["--direct"] = settings.direct ? "on" : "off";
  return facts;
}

absl::Status RunTrials(const BenchSettings& settings, const comm::Plugin& plugin, comm::Job& job) {
  const auto print = [&](const std::string& text) {
    if (job.rank() == 0) fputs(text.c_str(), stdout), fflush(stdout);
  };
  RETURN_IF_ERROR(job.Agree(CheckFits(settings, job)));
  const absl::StatusOr<int> gpu = plugin.info().host_memory ? -1 : TakeGpu(job.local_rank());
  RETURN_IF_ERROR(job.Agree(gpu.status()));
  ASSIGN_OR_RETURN(comm::Communicator * communicator, job.Connect(plugin, *gpu));
  const DirectLibrary* direct = settings.direct ? LoadDirect(plugin.info()) : nullptr;
  RETURN_IF_ERROR(job.RequireSame({{"the library for --direct", direct == nullptr ? "absent" : "present"}}));
  if (direct != nullptr) RETURN_IF_ERROR(ConnectDirect(*direct, plugin, job));

  const std::set<std::string> hosts(job.hosts().begin(), job.hosts().end());
  print(absl::StrCat("# ", plugin.info().name, " (", plugin.info().library_version, "), ", Counted(job.size(), "rank"),
                     " on ", Counted(std::ssize(hosts), "host"), ", interface ", job.interface(),
                     *gpu < 0 ? "" : ", GPU memory", "\n"));
  int64_t wrong = 0;
  std::optional<Collective> heading;
  for (const Trial& trial : settings.trials) {
    if (std::exchange(heading, trial.collective) != trial.collective) print(Heading(trial.collective));
    const std::unique_ptr<Memory> memory = *gpu < 0 ? nullptr : NewGpuMemory(*gpu);
    ASSIGN_OR_RETURN(const Measurement result, Measure(trial, *communicator, direct, memory.get()));
    print(Row(trial, result, job.size()));
    wrong += result.wrong.value_or(0);
  }
  if (wrong == 0) return absl::OkStatus();
  return absl::DataLossError(absl::StrCat("the ", plugin.info().name, " plugin got ", Counted(wrong, "element"),
                                          " wrong.\nDon't train with it before its conformance suite passes."));
}

absl::StatusOr<int> Launch(const BenchSettings& settings, const comm::Cluster& cluster, const comm::Plugin& plugin,
                           const Arguments& arguments) {
  ASSIGN_OR_RETURN(const int gpus, plugin.info().host_memory ? 0 : CountGpus());
  const int total = settings.processes.value_or(gpus > 0 ? gpus * cluster.nnodes : std::max(2, cluster.nnodes));
  if (!cluster.nproc_per_node && total % cluster.nnodes != 0) {
    return Invalid("--processes is ", total, ", which can't be split evenly over ", cluster.nnodes, " nodes.");
  }
  return comm::LaunchWorkers({.cluster = cluster,
                              .processes = cluster.nproc_per_node.value_or(total / cluster.nnodes),
                              .argv = arguments.argv,
                              .mpirun = plugin.info().launcher,
                              .job_options = settings.job_options});
}

absl::StatusOr<int> Bench(const Arguments& arguments) {
  ASSIGN_OR_RETURN(const BenchSettings settings, ParseBenchSettings(arguments));
  ASSIGN_OR_RETURN(const comm::Cluster cluster, ParseCluster(arguments));
  ASSIGN_OR_RETURN(const auto environment, WorkerEnvironment(cluster));
  ASSIGN_OR_RETURN(const comm::Plugin plugin, comm::Plugin::Load(settings.comm));
  if (!environment) return Launch(settings, cluster, plugin, arguments);

  const auto job = comm::Job::Join(environment, settings.job_options);
  absl::Status status = job.status();
  if (status.ok()) {
    status = (*job)->RequireSame(Facts(settings, arguments));
    if (status.ok()) status = models::CatchTorchErrors([&] { return RunTrials(settings, plugin, **job); });
    status = status.ok() ? (*job)->Leave() : (*job)->Fail(status);
  }
  comm::PrintErrorOnce(status);
  return status.ok() ? 0 : absl::IsInvalidArgument(status) ? comm::kExitDoNotRestart : 1;
}

}  // namespace

Command BenchCommand() {
  std::vector<Flag> flags = BenchFlags();
  for (Flag& flag : ClusterFlags()) flags.push_back(std::move(flag));
  return {.name = "bench",
          .summary = "Time and check a plugin's collectives over a range of sizes.",
          .positional_name = "COLLECTIVE",
          .positional_help = "all_reduce, broadcast, all_gather, alltoall or barrier. [all of them]",
          .flags = std::move(flags),
          .footer = "Example:\n  lockstep bench all_reduce --comm=gloo --processes=4 -b 256K -e 64M -f 2",
          .run = Bench,
          .error_status = comm::kExitDoNotRestart};
}

}  // namespace lockstep::tools
