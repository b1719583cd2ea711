#include "trainers/group.h"

#include <algorithm>
#include <cstdlib>
#include <filesystem>

#include "base/status.h"
#include "base/version.h"
#include "models/torch_errors.h"
#include "trainers/device/setup.h"
#include "trainers/settings/settings.h"

namespace lockstep::trainers {
namespace {

// Those that steer a communication library.
Facts LibraryVariables() {
  Facts variables = comm::ProcessVariables();
  std::erase_if(variables, [](const auto& variable) {
    const std::string& name = variable.first;
    return !name.starts_with("NCCL_") && !name.starts_with("OMPI_MCA_") && !name.starts_with("GLOO_") &&
           !name.starts_with("UCX_");
  });
  return variables;
}

}  // namespace

Facts SharedFacts(const Config& config) {
  Facts facts = {{"the lockstep version", BuildVersion()}, {"the libtorch version", LibTorchVersion()}};
  for (const Setting& setting : Settings()) {
    // The job settles how many processes there are, and Describe whether their threads may differ.
    if (setting.role != Role::kLocal && setting.key != "processes" && setting.key != "threads")
      facts[setting.key] = std::filesystem::path(setting.Text(config)).filename();
  }
  return facts;
}

absl::Status Group::OnAll(absl::FunctionRef<absl::Status()> stage) {
  return job_.Agree(models::CatchTorchErrors(stage));
}

absl::Status Group::OnFirst(absl::FunctionRef<absl::Status()> stage) {
  const absl::Status own = first() ? models::CatchTorchErrors(stage) : absl::OkStatus();
  ASSIGN_OR_RETURN(const std::string told,
                   job_.Broadcast(static_cast<char>(own.raw_code()) + std::string(own.message())));
  return told[0] == 0 ? absl::OkStatus() : job_.Agree({static_cast<absl::StatusCode>(told[0]), told.substr(1)});
}

absl::Status Group::Prepare(const Config& config, const GpuSurvey& survey, const CudaBuild& build,
                            std::optional<int> gpu_index) {
  device_kind_ = CpuKind();
  if (config.precision == "bf16" && !Bfloat16Instructions().empty()) device_kind_ += " " + Bfloat16Instructions();
  if (config.device == "cuda") {
    if (survey.gpus.empty()) return Invalid("the device is cuda, but no GPU is visible. ", survey.problem);
    device_ = at::Device(at::kCUDA, gpu_index.value_or(GpuOfRank(job_.local_rank(), survey.gpus.size())));
    const Gpu& gpu = survey.gpus[device_.index()];
    RETURN_IF_ERROR(CheckUsable(gpu, survey, build));
    device_kind_ = absl::StrCat(gpu.name, ", cuDNN ", build.cudnn_version);
    gpu_uuid_ = gpu.uuid;
  }
  ASSIGN_OR_RETURN(plugin_, comm::Plugin::Load(config.comm));
  if (!plugin_on_gpu() && !plugin().host_memory) {
    return Invalid("the plugin ", config.comm,
                   " carries only GPU memory, and this run is on the CPU.\nUse --comm=gloo or --comm=mpi.");
  }
  if (config.cuda_graph && job_.size() > 1 && !plugin_on_gpu()) {
    return Invalid("cuda_graph can't record ", config.comm,
                   ", whose messages pass through the host.\nUse --comm=nccl or --no-cuda-graph.");
  }
  return CheckSafeguards(config);
}

absl::Status Group::CheckSafeguards(const Config& config) const {
  const bool elastic = job_.environment().elasticity != comm::Elasticity::kNone;
  if (config.sync_batchnorm && (elastic || config.audit > 0)) {
    return Invalid("sync_batchnorm ties each replica to a process of its own, so it can't go with ",
                   elastic ? "--elastic.\nUse --max-restarts." : "--audit.\nUse `lockstep verify`.");
  }
  if (config.cuda_graph && (live() || config.audit > 0))
    return Invalid("cuda_graph can't stop inside a step, as ", live() ? "--elastic" : "--audit",
                   " does.\nUse --no-cuda-graph.");
  if (config.audit > 0 && device_.is_cuda() && !config.deterministic)
    return Invalid("an audit compares bits, so it needs deterministic kernels.\nAdd --deterministic.");
  return absl::OkStatus();
}

std::string Group::DeviceName() const {
  return absl::StrCat(device_.str(), " (", device_kind_, gpu_uuid_.empty() ? "" : ", ", gpu_uuid_, ")");
}

std::string Group::GpuId() const {
  // NCCL tells GPUs apart by host too, and can be told to share one.
  const char *host_id = std::getenv("NCCL_HOSTID"), *sharing = std::getenv("NCCL_MULTI_RANK_GPU_ENABLE");
  if (!plugin_on_gpu() || (sharing != nullptr && *sharing == '1')) return "";
  return gpu_uuid_ + (host_id != nullptr ? host_id : "");
}

absl::StatusOr<std::string> Group::Describe(const Config& config, Summary& summary) {
  summary.environment = {{"lockstep", BuildVersion()},
                         {"libtorch", LibTorchVersion()},
                         {"device", device_kind_},
                         {"threads", absl::StrCat(config.threads)}};
  summary.plugin = absl::StrCat(plugin().name, " (", plugin().library_version, ")");
  summary.strategy = config.strategy;
  summary.interface = job_.interface();
  summary.hosts = job_.hosts();
  const comm::LaunchEnvironment& place = job_.environment();
  if (live() && place.launcher == comm::Launcher::kLockstep) {
    summary.rendezvous = {
        {"job_id", place.job_id}, {"master_addr", place.master_addr}, {"master_port", absl::StrCat(place.master_port)}};
  }
  const std::string arithmetic = summary.portable ? "any CPU with AVX2 and FMA" : device_kind_;
  // Replicas move between the ranks.
  if (live() || config.audit > 0) RETURN_IF_ERROR(job_.RequireSame({{"the kind of device", arithmetic}}));
  ASSIGN_OR_RETURN(summary.devices, job_.AllGather(device_kind_));
  ASSIGN_OR_RETURN(std::vector<std::string> kinds, job_.AllGather(arithmetic));
  if (job_.joining()) summary.devices = {device_kind_}, kinds = {arithmetic};  // It has heard nothing of the others.
  summary.variables = LibraryVariables();
  const auto other = std::ranges::find_if(kinds, [&](const std::string& kind) { return kind != kinds[0]; });
  summary.replayable =
      config.reduction == "ordered" && (device_.is_cpu() || config.deterministic) && other == kinds.end();
  if (other != kinds.end()) {
    summary.portable = false;
    return absl::StrCat("rank 0 computes on ", summary.devices[0], " and rank ", other - kinds.begin(), " on ",
                        summary.devices[other - kinds.begin()],
                        ".\nThey may round differently, so the bits depend on the placement.");
  }
  if (!summary.portable) RETURN_IF_ERROR(job_.RequireSame({{"threads", absl::StrCat(config.threads)}}));
  return "";
}

absl::Status Group::Connect() {
  const std::string gpu = GpuId();
  const auto find_clash = [](const std::vector<std::string>& gpus) {
    return std::string(CheckDistinct(gpus).message());
  };
  ASSIGN_OR_RETURN(const std::string clash, job_.Combine(gpu.empty() ? absl::StrCat(job_.rank()) : gpu, find_clash));
  if (!clash.empty()) return job_.Agree(Invalid(clash));
  // A lone rank leaves NCCL unstarted, which would settle on an interface before the peers' network is known.
  ASSIGN_OR_RETURN(comm::Communicator * communicator,
                   job_.Connect(*plugin_, plugin_on_gpu() ? device_.index() : -1, /*idle_alone=*/plugin_on_gpu()));
  collectives_.emplace(*communicator, device_);
  if (!job_.joining()) collectives_->set_nodes(job_.nodes());
  return absl::OkStatus();
}

}  // namespace lockstep::trainers
