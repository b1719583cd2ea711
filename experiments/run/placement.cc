#include "experiments/run/placement.h"

#include <algorithm>

#include "base/status.h"
#include "base/text.h"
#include "comm/plugin_choice.h"
#include "trainers/settings/settings.h"

namespace lockstep::experiments {
namespace {

class Placer {
 public:
  Placer(Config config, const Machine& machine, const Launch& launch)
      : result_{std::move(config)},
        config_(result_.config),
        machine_(machine),
        gpus_(machine.survey.gpus),
        launch_(launch) {}

  absl::StatusOr<Placement> Run() && {
    RETURN_IF_ERROR(Validate(config_));
    RETURN_IF_ERROR(ChooseDevice());
    RETURN_IF_ERROR(config_.device == "cuda" ? CheckGpus() : CheckCpu());
    RETURN_IF_ERROR(ChooseProcesses());
    RETURN_IF_ERROR(Validate(config_));
    if (config_.comm == "auto") RETURN_IF_ERROR(ChoosePlugin());
    AddNotes();
    return std::move(result_);
  }

 private:
  void Chose(const std::string& key, std::string_view value, std::string_view why) {
    result_.automatic.push_back(key);
    result_.reasons.push_back(absl::StrCat(key, ": ", value, ", as ", why));
  }

  absl::Status ChooseDevice() {
    const trainers::GpuSurvey& survey = machine_.survey;
    if (config_.device != "cpu" && !survey.problem.empty()) {
      return Invalid("the NVIDIA driver does not start: ", survey.problem,
                     ".\nMend the driver, or train on the CPU with --device=cpu.");
    }
    if (config_.device == "cuda" && gpus_.empty()) {
      return Invalid("the device is cuda, but ",
                     survey.driver_version == 0 ? "this machine has no NVIDIA driver" : "no GPU is visible",
                     ".\nCheck nvidia-smi and CUDA_VISIBLE_DEVICES, or train on the CPU with --device=cpu.");
    }
    if (config_.device == "auto") {
      config_.device = gpus_.empty() ? "cpu" : "cuda";
      Chose("device", config_.device,
            gpus_.empty() ? "no GPU was found" : absl::StrCat("it found ", gpus_.size(), " x ", gpus_[0].name));
    }
    return absl::OkStatus();
  }

  absl::Status CheckGpus() const {
    for (const trainers::Gpu& gpu : gpus_) {
      RETURN_IF_ERROR(trainers::CheckUsable(gpu, machine_.survey, machine_.build));
      if ((config_.precision == "bf16" || config_.precision == "tf32") && gpu.capability < 80) {
        return Invalid("the ", gpu.name, " (sm_", gpu.capability, ") has no ", config_.precision,
                       " arithmetic, which came with the A100.\nUse --precision=fp16 or fp32.");
      }
    }
    return absl::OkStatus();
  }

  absl::Status CheckCpu() const {
    if (config_.comm == "nccl") {
      return Invalid(
          "NCCL carries only GPU memory, and this run is on the CPU.\nUse --comm=gloo or --comm=mpi, or run on GPUs.");
    }
    if (config_.precision == "tf32")
      return Invalid("tf32 is a mode of NVIDIA's GPUs, and this run is on the CPU.\nUse --precision=fp32.");
    if (config_.cuda_graph) return Invalid("cuda_graph needs a GPU, and this run is on the CPU.\nAdd --no-cuda-graph.");
    return absl::OkStatus();
  }

  absl::Status ChooseProcesses() {
    int64_t count = 0;
    std::string why;
    if (launch_.foreign()) {
      count = launch_.environment->size;
      why = absl::StrCat(comm::NameOf(launch_.environment->launcher), " started ", count);
    } else if (launch_.processes_per_node) {
      count = int64_t{launch_.nodes} * *launch_.processes_per_node;
      why = absl::StrCat("--nproc-per-node asks for ", *launch_.processes_per_node, " on ",
                         Counted(launch_.nodes, "node"));
    } else if (config_.processes != 0) {
      count = config_.processes;
    } else if (config_.sync_batchnorm) {
      count = config_.replicas;
      why = "sync_batchnorm needs one for each replica";
    } else {
      const bool cuda = config_.device == "cuda";
      const int64_t room = cuda ? gpus_.size() : machine_.cores / std::max<int64_t>(1, config_.threads);
      count = launch_.nodes *
              std::max<int64_t>(1, std::min(room, config_.replicas / launch_.min_nodes.value_or(launch_.nodes)));
      if (launch_.environment && !launch_.elastic) count = launch_.environment->size;
      why = absl::StrCat("there is room for ", std::max<int64_t>(1, room), " on ",
                         cuda ? Counted(gpus_.size(), "GPU") : Counted(machine_.cores, "core"),
                         launch_.nodes > 1 ? " a node" : "", " and work for ", config_.replicas);
    }
    if (config_.processes != 0 && config_.processes != count) {
      return Invalid("processes is ", config_.processes, ", but ", why,
                     ".\nPass --processes=auto, or make the two agree.");
    }
    if (count % launch_.nodes != 0 && !launch_.foreign()) {
      return Invalid(Counted(count, "process", "processes"), " can't be split evenly over ", launch_.nodes,
                     " nodes.\nUse --nproc-per-node.");
    }
    result_.processes_per_node = static_cast<int>(count / launch_.nodes);
    if (launch_.min_nodes) count = std::min<int64_t>(count, std::max<int64_t>(config_.replicas, count / launch_.nodes));
    if (config_.processes == 0) Chose("processes", absl::StrCat(count), why);
    config_.processes = count;
    return absl::OkStatus();
  }

  absl::Status ChoosePlugin() {
    const comm::PluginNeeds needs{
        .launcher = launch_.environment ? launch_.environment->launcher : comm::Launcher::kLockstep,
        .one_host = launch_.environment ? launch_.environment->one_host : launch_.nodes == 1,
        .local_processes = result_.processes_per_node,
        .gpus = config_.device == "cuda" ? static_cast<int>(gpus_.size()) : 0};
    ASSIGN_OR_RETURN(const comm::PluginChoice choice, comm::ChoosePlugin(needs, machine_.plugins));
    config_.comm = choice.name;
    Chose("comm", choice.name, choice.reason);
    return absl::OkStatus();
  }

  void AddNotes() {
    if (config_.reduction == "native") {
      result_.notes.emplace_back(
          "with the native reduction, the bits depend on the plugin, the strategy and the number of processes.");
    }
    if (config_.device == "cuda" && !config_.deterministic) {
      result_.notes.emplace_back("without deterministic kernels, no two runs give the same bits.");
    }
    if (config_.device == "cpu" && config_.precision == "bf16" && !machine_.cpu_has_bf16) {
      result_.warnings.emplace_back(
          "this CPU has no bf16 instructions, so bf16 is emulated and will be slow.\n--precision=fp32 is faster here.");
    }
  }

  Placement result_;
  Config& config_;
  const Machine& machine_;
  const std::vector<trainers::Gpu>& gpus_;
  const Launch& launch_;
};

}  // namespace

absl::StatusOr<Placement> Place(Config config, const Machine& machine, const Launch& launch) {
  return Placer(std::move(config), machine, launch).Run();
}

void ChooseThreads(int cores_a_process, std::string_view why_unportable, Placement& placement) {
  if (placement.config.threads > 0) return;
  placement.automatic.emplace_back("threads");
  placement.config.threads = why_unportable.empty() ? std::max(1, cores_a_process) : defaults::kThreads;
  if (placement.config.device != "cpu" || cores_a_process < 2) return;
  placement.reasons.push_back(
      absl::StrCat("threads: ", placement.config.threads, ", as ",
                   why_unportable.empty()
                       ? "each process has that many cores"
                       : absl::StrCat("--threads=", cores_a_process, " would change the bits: ", why_unportable)));
}

}  // namespace lockstep::experiments
