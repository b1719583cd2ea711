#include <ATen/ops/full.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <set>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "base/files.h"
#include "base/status.h"
#include "base/text.h"
#include "base/version.h"
#include "comm/agent/agent.h"
#include "comm/job.h"
#include "experiments/run/request.h"
#include "models/torch_errors.h"
#include "tools/cli/commands.h"
#include "tools/cli/launcher/cluster_flags.h"
#include "tools/cli/machine.h"
#include "tools/cli/setting_flags.h"
#include "trainers/sync/collectives.h"

namespace lockstep::tools {
namespace {

struct Findings {
  std::string text;
  bool healthy = true;
  std::vector<comm::Plugin> plugins;  // Those that load and can run here.

  void Add(std::string_view topic, std::string_view finding) {
    absl::StrAppendFormat(&text, "%-10s %s\n", topic, absl::StrReplaceAll(finding, {{"\n", "\n           "}}));
  }
  void Problem(std::string_view finding) {
    Add("PROBLEM", finding);
    healthy = false;
  }
};

void ExamineGpus(const trainers::GpuSurvey& survey, Findings& findings) {
  const trainers::CudaBuild build = trainers::DescribeCudaBuild();
  findings.Add("cuda", build.runtime_version == 0 ? "none: this is a CPU build"
                                                  : absl::StrCat(trainers::CudaVersionText(build.runtime_version),
                                                                 ", cuDNN ", build.cudnn_version, ", with code for sm_",
                                                                 absl::StrJoin(build.binaries, ", sm_")));
  findings.Add("driver", survey.driver_version == 0
                             ? "no NVIDIA driver"
                             : "runs CUDA up to " + trainers::CudaVersionText(survey.driver_version));
  if (!survey.problem.empty()) findings.Problem(absl::StrCat("the driver does not start: ", survey.problem, "."));
  if (survey.gpus.empty()) findings.Add("gpu", "none, so runs use the CPU");
  std::set<std::string> problems;
  for (int index = 0; const trainers::Gpu& gpu : survey.gpus) {
    findings.Add(absl::StrCat("gpu ", index++), absl::StrFormat("%s, sm_%d, %.0f GiB, %s", gpu.name, gpu.capability,
                                                                gpu.memory_bytes / 0x1p30, gpu.uuid));
    if (const absl::Status usable = trainers::CheckUsable(gpu, survey, build); !usable.ok())
      problems.emplace(usable.message());
  }
  for (const std::string& problem : problems) findings.Problem(problem);
}

void ExaminePlugins(const Config& config, const experiments::Machine& machine, Findings& findings) {
  std::set<std::string> names = {config.comm};
  if (config.comm == "auto") {
    names = {"gloo", "mpi", "nccl"};
    names.insert(machine.plugins.begin(), machine.plugins.end());
  }
  for (const std::string& name : names) {
    const absl::StatusOr<comm::Plugin> plugin = comm::Plugin::Load(name);
    if (!plugin.ok()) {
      const bool expected = name == config.comm || std::ranges::count(machine.plugins, name) > 0;
      expected ? findings.Problem(plugin.status().message()) : findings.Add(name, plugin.status().message());
      continue;
    }
    const comm::PluginInfo& info = plugin->info();
    findings.Add(info.name, absl::StrCat(info.library_version, ", ", info.path.string()));
    if (info.host_memory || !machine.survey.gpus.empty()) {
      findings.plugins.push_back(*plugin);
    } else if (name == config.comm) {
      findings.Problem(absl::StrCat(name, " needs a GPU."));
    }
  }
  if (findings.plugins.empty() && findings.healthy) findings.Problem("no plugin can run here.");
}

Findings Examine(const Config& config, const experiments::Machine& machine) {
  Findings findings;
  findings.Add("lockstep", BuildVersion());
  findings.Add("libtorch", trainers::LibTorchVersion());
  findings.Add("cpu", absl::StrCat(trainers::CpuKind(), ", ", Counted(machine.cores, "core")));
  ExamineGpus(machine.survey, findings);
  ExaminePlugins(config, machine, findings);
  findings.Add("data",
               config.data_dir.empty() ? "downloaded when needed, below " + CacheFolder().string() : config.data_dir);
  if (!config.data_dir.empty() && access(config.data_dir.c_str(), R_OK) != 0) {
    findings.Add("", absl::StrCat(FileError("read", config.data_dir).message(), " `lockstep fetch` fills it."));
  }
  return findings;
}

absl::Status TryPlugin(comm::Job& job, const comm::Plugin& plugin, const experiments::Machine& machine) {
  const std::vector<trainers::Gpu>& gpus = machine.survey.gpus;
  const int gpu = plugin.info().host_memory ? -1 : trainers::GpuOfRank(job.local_rank(), gpus.size());
  const c10::Device device = gpu < 0 ? c10::Device(c10::kCPU) : c10::Device(c10::kCUDA, gpu);
  if (gpu >= 0) {
    ASSIGN_OR_RETURN(const std::vector<std::string> uuids, job.AllGather(gpus[gpu].uuid));
    RETURN_IF_ERROR(job.Agree(trainers::CheckDistinct(uuids)));
    trainers::PrepareProcess(Config(), device);
  }
  ASSIGN_OR_RETURN(comm::Communicator * communicator, job.Connect(plugin, gpu));
  if (job.size() == 1) {
    absl::PrintF("%-10s %s starts, but one process has nothing to add up, so no all-reduce was tried\n", "ok",
                 plugin.info().name);
    return absl::OkStatus();
  }
  const at::Tensor values = at::full({1 << 16}, job.rank() + 1, at::TensorOptions(device).dtype(at::kLong));
  RETURN_IF_ERROR(
      trainers::Collectives(*communicator, device).AllReduce(values, comm::ReduceOp::kSum, "the doctor's all-reduce"));
  const bool right = values.eq(job.size() * (job.size() + int64_t{1}) / 2).all().item<bool>();
  RETURN_IF_ERROR(job.Agree(right ? absl::OkStatus() : absl::DataLossError(plugin.info().name + " gave a wrong sum.")));
  if (job.rank() != 0) return absl::OkStatus();
  const std::set<std::string> hosts(job.hosts().begin(), job.hosts().end());
  absl::PrintF("%-10s %s adds up right across %s on %s (%s)\n", "ok", plugin.info().name,
               Counted(job.size(), "process", "processes"), absl::StrJoin(hosts, ", "), job.interface());
  return absl::OkStatus();
}

absl::Status Work(comm::Job& job, comm::Launcher launcher, const Config& config, const experiments::Machine& machine) {
  const Findings findings = Examine(config, machine);
  if (launcher != comm::Launcher::kLockstep) {
    ASSIGN_OR_RETURN(const std::vector<std::string> texts, job.Gather(job.local_rank() == 0 ? findings.text : ""));
    for (size_t rank = 0; rank < texts.size(); ++rank) {
      if (!texts[rank].empty()) absl::PrintF("%-10s %s\n%s\n", "host", job.hosts()[rank], texts[rank]);
    }
    RETURN_IF_ERROR(job.Agree(findings.healthy ? absl::OkStatus() : Invalid("the set-up has the problems above.")));
  }
  std::vector<comm::Plugin> plugins = findings.plugins;
  std::erase_if(plugins, [&](const comm::Plugin& plugin) {
    return config.comm == "auto" && !plugin.info().launcher.empty() && launcher != comm::Launcher::kMpirun;
  });
  const auto name = [](std::string* out, const comm::Plugin& plugin) { out->append(plugin.info().name); };
  RETURN_IF_ERROR(job.RequireSame({{"the lockstep version", BuildVersion()},
                                   {"the libtorch version", trainers::LibTorchVersion()},
                                   {"the plugins", absl::StrJoin(plugins, ", ", name)}}));
  for (const comm::Plugin& plugin : plugins) RETURN_IF_ERROR(TryPlugin(job, plugin, machine));
  return job.Leave();
}

absl::StatusOr<int> Doctor(const Arguments& arguments) {
  // The Python package's command takes this flag itself.
  if (arguments.Last("full") == "true") {
    return Invalid("--full needs Python, so only the `lockstep` that pip installs has it.\n",
                   "In a checkout, use: tools/bazel run //tools/gpu:acceptance");
  }
  ASSIGN_OR_RETURN(const Config config, experiments::NewConfig({.flags = GivenSettings(arguments)}));
  ASSIGN_OR_RETURN(const comm::Cluster cluster, ParseCluster(arguments));
  ASSIGN_OR_RETURN(const std::optional<comm::LaunchEnvironment> environment, WorkerEnvironment(cluster));
  const experiments::Machine machine = SurveyMachine(config);
  const comm::JobOptions job_options = JobOptionsOf(config);
  if (environment) {
    const absl::StatusOr<std::unique_ptr<comm::Job>> job = comm::Job::Join(environment, job_options);
    const absl::Status status =
        job.ok() ? models::CatchTorchErrors([&] { return Work(**job, environment->launcher, config, machine); })
                 : job.status();
    if (!status.ok()) comm::PrintErrorOnce(job.ok() ? (*job)->Fail(status) : status);
    return status.ok() ? 0 : 1;
  }
  Findings findings = Examine(config, machine);
  absl::PrintF("%s", findings.text);
  fflush(stdout);
  for (const comm::Plugin& plugin : findings.plugins) {
    const int usual = plugin.info().host_memory ? 2 : machine.survey.gpus.size();
    comm::LaunchPlan plan{
        cluster, cluster.nproc_per_node.value_or(usual), arguments.argv, {}, {}, plugin.info().launcher, job_options};
    plan.argv.push_back("--comm=" + plugin.info().path.string());
    ASSIGN_OR_RETURN(const int status, comm::LaunchWorkers(plan));
    if (status > 128) return status;
    findings.healthy &= status == 0;
  }
  return findings.healthy ? 0 : 1;
}

}  // namespace

Command DoctorCommand() {
  std::vector<Flag> flags = SettingFlags({"comm", "data_dir", "interface", "timeout"});
  flags.push_back({"full", "", "Run the acceptance checks on this host. `lockstep doctor --full --help` lists them."});
  for (const Flag& flag : ClusterFlags()) flags.push_back(flag);
  return {.name = "doctor",
          .summary = "List the build, GPUs and plugins, and try each plugin",
          .flags = std::move(flags),
          .footer = "It runs across nodes as `lockstep train` does. The exit status is 1 if it found a problem.",
          .run = Doctor};
}

}  // namespace lockstep::tools
