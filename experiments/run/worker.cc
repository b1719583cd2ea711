#include "experiments/run/worker.h"

#include <cstdio>
#include <cstdlib>
#include <random>

#include "absl/numeric/int128.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "base/files.h"
#include "base/sha256.h"
#include "base/status.h"
#include "base/text.h"
#include "comm/plugin.h"
#include "experiments/config/config_file.h"
#include "experiments/run/assembly.h"
#include "experiments/run/earlier_run.h"
#include "experiments/run/inputs.h"
#include "models/io/weights.h"
#include "models/make_model.h"
#include "models/torch_errors.h"
#include "trainers/checkpoint/trainer_state.h"
#include "trainers/record/recorder.h"
#include "trainers/settings/settings.h"

namespace lockstep::experiments {
namespace {

using Facts = std::map<std::string, std::string>;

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

std::string NewRunId() {
  std::random_device random;
  return absl::StrFormat("%08x%08x", random(), random());
}

// The usual cause of a result that is worse on several GPUs.
std::string StepSizeText(const Config& config) {
  return absl::StrCat("global batch ", absl::uint128(config.replicas * config.batch_size) * config.accumulate,
                      ", effective learning rate ", config.lr * (config.scale_lr ? config.replicas : 1),
                      config.replicas == 1 ? ""
                      : config.scale_lr    ? absl::StrCat(" (", config.lr, " x ", config.replicas, " replicas)")
                                           : " (not scaled by the replicas)");
}

class Worker {
 public:
  Worker(comm::Job& job, const WorkerOptions& options)
      : job_(job), options_(options), request_(options.request), first_(job.rank() == 0), config_(placement_.config) {}

  absl::StatusOr<int> Run() {
    absl::Status status = models::CatchTorchErrors([this] {
      RETURN_IF_ERROR(SettleConfig());
      ASSIGN_OR_RETURN(const std::string finished, job_.Broadcast(earlier_ && earlier_->finished ? "yes" : ""));
      if (first_ && finished.empty()) Announce();
      RETURN_IF_ERROR(ReadInputs());
      if (!finished.empty()) return LeaveFinishedRun();
      RETURN_IF_ERROR(Prepare());
      RETURN_IF_ERROR(Start());
      RETURN_IF_ERROR(Train());
      RETURN_IF_ERROR(WriteTrace());
      RETURN_IF_ERROR(OnFirst([this] { return Conclude(); }));
      trainer_.reset();  // NCCL can't shut down while a CUDA graph holds its communicator.
      return job_.Leave();
    });
    if (status.ok()) return signal_;
    if (config_.cuda_graph) trainer_.reset();  // Nor can it abort. Under a graph, no other thread is sending.
    status = job_.Fail(status);
    if (summary_.status == "running") {
      summary_.status = "failed";
      summary_.error = status.message();
      folder_->WriteSummary(summary_).IgnoreError();  // The disk may be the very cause.
    }
    return status;
  }

 private:
  // Each rank runs `stage`, and all return the first failure.
  absl::Status OnAll(absl::FunctionRef<absl::Status()> stage) { return job_.Agree(models::CatchTorchErrors(stage)); }
  // Only the first rank has the folder, so its errors need not name a rank.
  absl::Status OnFirst(absl::FunctionRef<absl::Status()> stage) {
    const absl::Status own = first_ ? models::CatchTorchErrors(stage) : absl::OkStatus();
    ASSIGN_OR_RETURN(const std::string told,
                     job_.Broadcast(static_cast<char>(own.raw_code()) + std::string(own.message())));
    return told[0] == 0 ? absl::OkStatus() : job_.Agree({static_cast<absl::StatusCode>(told[0]), told.substr(1)});
  }

  absl::Status FindEarlierRun(std::string& config_text) {
    ASSIGN_OR_RETURN(earlier_, OpenEarlierRun(request_, options_.launch_id, options_.launch.placed()));
    if (!earlier_) return absl::OkStatus();
    folder_ = std::move(earlier_->folder);
    checkpoint_ = std::move(earlier_->checkpoint);
    config_text = ToToml(earlier_->config);
    return absl::OkStatus();
  }

  absl::StatusOr<Config> OwnConfig(const std::string& resumed_text) const {
    if (resumed_text.empty()) return NewConfig(request_);
    ASSIGN_OR_RETURN(Config config, ParseConfig(resumed_text, kConfigFile));
    // Paths and interfaces are each host's own.
    std::error_code ignored;
    if (!std::filesystem::exists(config.data_dir, ignored)) config.data_dir.clear();
    return WithFlags(std::move(config), request_);
  }

  absl::Status SettleConfig() {
    std::string resumed_text;
    RETURN_IF_ERROR(OnFirst([&] { return FindEarlierRun(resumed_text); }));
    ASSIGN_OR_RETURN(resumed_text, job_.Broadcast(std::move(resumed_text)));
    RETURN_IF_ERROR(OnAll([&] {
      ASSIGN_OR_RETURN(const Config config, OwnConfig(resumed_text));
      machine_ = options_.survey_machine(config);
      ASSIGN_OR_RETURN(placement_, Place(config, machine_, options_.launch));
      ASSIGN_OR_RETURN(plugin_, comm::Plugin::Load(config_.comm));
      return CheckPlugin();
    }));
    if (config_.device == "cuda") gpu_ = trainers::GpuOfRank(job_.local_rank(), machine_.survey.gpus.size());
    summary_.environment = EnvironmentOf(config_, gpu(), machine_.build);
    Facts facts = {{"the --trace flag", request_.trace.empty() ? "off" : "on"}};
    for (const Setting& setting : Settings()) {
      const std::string text = setting.Text(config_);
      if (setting.role != Role::kLocal) facts[setting.key] = std::filesystem::path(text).filename();
    }
    for (const char* key : {"lockstep", "libtorch"})
      facts[absl::StrCat("the ", key, " version")] = summary_.environment[key];
    RETURN_IF_ERROR(job_.RequireSame(facts));
    return CompareDevices();
  }

  const trainers::Gpu* gpu() const { return gpu_ < 0 ? nullptr : &machine_.survey.gpus[gpu_]; }
  bool plugin_on_gpu() const { return config_.device == "cuda" && plugin_->info().cuda_memory; }

  absl::Status CheckPlugin() const {
    if (!plugin_on_gpu() && !plugin_->info().host_memory) {
      return Invalid("the plugin ", config_.comm,
                     " carries only GPU memory, and this run is on the CPU.\nUse --comm=gloo or --comm=mpi.");
    }
    if (config_.cuda_graph && job_.size() > 1 && !plugin_on_gpu()) {
      return Invalid("cuda_graph can't record ", config_.comm,
                     ", whose messages pass through the host.\nUse --comm=nccl or --no-cuda-graph.");
    }
    return absl::OkStatus();
  }

  absl::Status CompareDevices() {
    ASSIGN_OR_RETURN(summary_.devices, job_.AllGather(summary_.environment["device"]));
    summary_.replayable = config_.reduction == "ordered" && (gpu_ < 0 || config_.deterministic);
    const auto other =
        std::ranges::find_if(summary_.devices, [&](const std::string& kind) { return kind != summary_.devices[0]; });
    if (other != summary_.devices.end()) {
      summary_.replayable = false;
      placement_.notes.push_back(absl::StrCat("rank 0 computes on ", summary_.devices[0], " and rank ",
                                              other - summary_.devices.begin(), " on ", *other,
                                              ".\nThey may round differently, so the bits depend on the placement."));
    }
    if (!plugin_on_gpu()) return absl::OkStatus();
    // NCCL tells GPUs apart by host too, and can be told to share one.
    const char *host_id = std::getenv("NCCL_HOSTID"), *sharing = std::getenv("NCCL_MULTI_RANK_GPU_ENABLE");
    const std::string alias = sharing != nullptr && *sharing == '1' ? absl::StrCat(job_.rank())
                              : host_id != nullptr                  ? host_id
                                                                    : "";
    ASSIGN_OR_RETURN(const std::vector<std::string> uuids, job_.AllGather(gpu()->uuid + alias));
    return job_.Agree(trainers::CheckDistinct(uuids));
  }

  // What the run says of the weights that training starts from. Only the first rank has its folder.
  absl::StatusOr<Summary> TrainedBefore() {
    std::optional<RunRecord> run;
    if (earlier_) run = earlier_->record;
    if (first_ && !earlier_ && !config_.init.empty())
      run = RunThatWrote(WeightsFileOf(config_.init), summary_.init_sha256);
    ASSIGN_OR_RETURN(const std::string text, job_.Broadcast(run ? SummaryJson(run->summary) : ""));
    return text.empty() ? Summary() : ParseSummary(text, kSummaryFile);
  }

  absl::Status ReadInputs() {
    if (models::IsModelFile(config_.model)) summary_.model_sha256 = FileSha256(config_.model);
    if (!config_.init.empty()) summary_.init_sha256 = FileSha256(WeightsFileOf(config_.init));
    ASSIGN_OR_RETURN(const Summary trained, TrainedBefore());
    RETURN_IF_ERROR(OnAll([&] {
      ASSIGN_OR_RETURN(dataset_, LoadTrainingData(config_, trained, job_.local_size()));
      return absl::OkStatus();
    }));
    Describe(dataset_, summary_);
    if (first_ && !earlier_) NoteInheritance(config_, trained, dataset_);
    return OnFirst(
        [this] { return earlier_ ? CheckSameInputs(*earlier_, summary_, dataset_.location) : absl::OkStatus(); });
  }

  absl::Status CompareInputs() {
    Facts facts = {{"the data's digest", dataset_.digest}};
    const auto add_file = [&facts](const std::filesystem::path& file, const std::string& sha256) {
      if (!sha256.empty()) facts["the sha256 of " + file.filename().string()] = sha256;
    };
    add_file(config_.model, summary_.model_sha256);
    // Only the first rank needs the file of initial weights.
    ASSIGN_OR_RETURN(const std::string init, job_.Broadcast(summary_.init_sha256));
    if (!init.empty()) add_file(config_.init, summary_.init_sha256.empty() ? init : summary_.init_sha256);
    for (const auto& [name, tensor] : model_.State())
      facts["the shape of " + name] = absl::StrJoin(tensor.sizes(), "x");
    return job_.RequireSame(facts);
  }

  absl::Status LeaveFinishedRun() {
    if (first_) {
      absl::PrintF("%s is already finished, with weights sha256 %s\n", folder_->path().string(),
                   earlier_->record.summary.weights_sha256);
      fflush(stdout);
    }
    return job_.Leave();
  }

  absl::Status Prepare() {
    const trainers::DeviceOptions device = DeviceOptionsOf(config_, gpu_);
    RETURN_IF_ERROR(OnAll([&] {
      RETURN_IF_ERROR(CheckMemory(config_, dataset_, job_.local_size(), /*training=*/true));
      trainers::PrepareProcess(device);
      ASSIGN_OR_RETURN(model_, BuildModel(config_, dataset_, device.device, [this](const at::Tensor& value) {
                         const absl::StatusOr<at::Tensor> all = collectives_->Stack(value, "BatchNorm's statistics");
                         TORCH_CHECK(all.ok(), all.status().message());
                         return *all;
                       }));
      return CheckBatches(config_, TrainerOptionsOf(config_, dataset_).plan, model_);
    }));
    RETURN_IF_ERROR(CompareInputs());
    RETURN_IF_ERROR(OnFirst(
        [this] { return checkpoint_.empty() && !config_.init.empty() ? LoadInitialWeights() : absl::OkStatus(); }));

    ASSIGN_OR_RETURN(comm::Communicator * communicator, job_.Connect(*plugin_, plugin_on_gpu() ? gpu_ : -1));
    collectives_.emplace(*communicator, device.device);
    if (!request_.trace.empty()) timeline_.emplace();
    return OnAll([this] {
      trainer_.emplace(model_, dataset_, *collectives_, TrainerOptionsOf(config_, dataset_),
                       timeline_ ? &*timeline_ : nullptr);
      return absl::OkStatus();
    });
  }

  void Announce() const {
    absl::PrintF("%s: %s on %s, %s x batch %d, %s with the %s reduction\n", config_.name, config_.model,
                 config_.dataset, Counted(config_.replicas, "replica"), config_.batch_size, config_.strategy,
                 config_.reduction);
    absl::PrintF("%s\n", StepSizeText(config_));
    absl::PrintF("running on %s (%s) over %s\n", Counted(job_.size(), "process", "processes"), config_.device,
                 plugin_->info().name);
    for (const std::string& reason : placement_.reasons) absl::PrintF("  auto %s\n", reason);
    for (const std::string& note : placement_.notes) PrintNote(note);
    fflush(stdout);
  }

  absl::Status LoadInitialWeights() const {
    ASSIGN_OR_RETURN(const std::vector<models::NamedTensor> weights, models::ReadWeights(WeightsFileOf(config_.init)));
    const absl::StatusOr<std::vector<std::string>> fresh =
        models::LoadWeights(weights, model_, models::Head::kMayBeNew);
    RETURN_IF_ERROR(Prefixed(fresh.status(), config_.init, " "));
    if (!fresh->empty())
      PrintNote(absl::StrCat(config_.init, " is for another number of classes, so ", absl::StrJoin(*fresh, " and "),
                             " start anew."));
    return absl::OkStatus();
  }

  absl::Status Start() {
    summary_.run_id = NewRunId();
    if (earlier_) CarryOver(earlier_->record.summary, summary_);
    RETURN_IF_ERROR(trainer_->BroadcastState());
    ASSIGN_OR_RETURN(const std::string file, job_.Broadcast(std::move(checkpoint_)));
    RETURN_IF_ERROR(OnAll([&] {
      if (file.empty()) return absl::OkStatus();
      ASSIGN_OR_RETURN(const trainers::Checkpoint checkpoint, trainers::ParseCheckpoint(file));
      progress_ = checkpoint.progress;
      if (progress_.steps_done > config_.epochs * trainer_->options().plan.steps()) {
        return Invalid("can't resume with epochs = ", config_.epochs, ": the run is past that, at step ",
                       progress_.steps_done, ".");
      }
      return trainers::RestoreState(checkpoint, *trainer_);
    }));
    options_.catch_signals();
    return OnFirst([this] { return BeginFolder(); });
  }

  absl::Status BeginFolder() {
    for (const std::string& note : dataset_.notes) PrintNote(note);
    if (config_.eval && dataset_.test.count == 0) PrintNote("the data has no test images, so there is no evaluation.");
    if (HasBuffersBesidesBatchNorm(model_)) {
      PrintNote(
          "the model has buffers besides BatchNorm's. If training changes and reads them, ddp and horovod give other "
          "bits.");
    }
    // Found out now, and not after hours of training.
    if (!request_.trace.empty()) RETURN_IF_ERROR(AppendToFile(request_.trace, ""));
    if (folder_ == nullptr) {
      ASSIGN_OR_RETURN(folder_, RunFolder::Create(request_.out, config_.name));
    }
    summary_.plugin = absl::StrCat(plugin_->info().name, " (", plugin_->info().library_version, ")");
    summary_.interface = job_.interface();
    summary_.hosts = job_.hosts();
    summary_.variables = LibraryVariables();
    summary_.automatic = placement_.automatic;
    summary_.overridden = earlier_ ? earlier_->record.summary.overridden : Facts();
    if (earlier_ && request_.file.empty()) {
      for (const Setting* changed : Differences(earlier_->record.config, config_))
        summary_.overridden.emplace(changed->key, changed->Text(earlier_->record.config));
    } else {
      summary_.overridden = Overridden(config_, request_);
    }
    summary_.launch = options_.launch_id;
    summary_.startup_seconds =
        std::chrono::duration<double>(std::chrono::system_clock::now() - options_.started).count();
    Summary running = summary_;
    running.status = "running";
    RETURN_IF_ERROR(folder_->Begin(config_, running, progress_));
    summary_ = std::move(running);
    if (earlier_) absl::PrintF("resuming %s after step %d\n", folder_->path().string(), progress_.steps_done);
    if (!earlier_) absl::PrintF("writing to %s\n", folder_->path().string());
    fflush(stdout);
    return absl::OkStatus();
  }

  absl::Status Train() {
    Recorder recorder(folder_.get(), {config_.epochs, trainer_->options().plan.steps(), progress_.steps_done});
    const trainers::LoopOptions loop{config_.epochs, config_.eval && dataset_.test.count > 0, config_.checkpoint_every,
                                     options_.stop_signal, summary_.run_id};
    ASSIGN_OR_RETURN(signal_, trainers::RunLoop(*trainer_, job_, progress_, loop, recorder));
    return absl::OkStatus();
  }

  absl::Status WriteTrace() {
    if (!timeline_) return absl::OkStatus();
    ASSIGN_OR_RETURN(
        const std::string origin,
        job_.Broadcast(absl::StrCat(std::chrono::nanoseconds(options_.started.time_since_epoch()).count())));
    ASSIGN_OR_RETURN(const std::vector<std::string> events,
                     job_.Gather(timeline_->Events(job_.rank(), std::stoll(origin))));
    if (first_ && timeline_->full())
      PrintNote(absl::StrCat("the trace holds only each rank's first ", trainers::Timeline::kMostSpans, " spans."));
    return OnFirst([&] { return WriteFileAtomically(request_.trace, trainers::TraceFile(events)); });
  }

  absl::Status Conclude() {
    Summary concluded = summary_;
    concluded.status = signal_ == 0 ? "finished" : "interrupted";
    if (signal_ == 0) {
      const std::string weights = models::SerializeWeights(trainer_->ModelState());
      RETURN_IF_ERROR(WriteFileAtomically(folder_->path() / kWeightsFile, weights));
      concluded.weights_sha256 = Sha256Of(weights);
    }
    RETURN_IF_ERROR(folder_->WriteSummary(concluded));
    summary_ = std::move(concluded);
    const std::string path = folder_->path().string();
    if (signal_ == 0) absl::PrintF("finished %s\nweights sha256 %s\n", path, summary_.weights_sha256);
    if (signal_ != 0) absl::PrintF("stopped at a checkpoint. Go on with --resume=%s\n", ShellQuoted(path));
    fflush(stdout);
    return absl::OkStatus();
  }

  comm::Job& job_;
  const WorkerOptions& options_;
  const Request& request_;
  const bool first_;

  Machine machine_;
  Placement placement_;
  const Config& config_;
  std::optional<comm::Plugin> plugin_;
  int gpu_ = -1;
  data::Dataset dataset_;
  models::Model model_;
  std::optional<trainers::Timeline> timeline_;
  std::optional<trainers::Collectives> collectives_;
  std::optional<trainers::Trainer> trainer_;
  trainers::Progress progress_;
  int signal_ = 0;

  // The first rank's.
  std::unique_ptr<RunFolder> folder_;
  std::optional<EarlierRun> earlier_;
  std::string checkpoint_;
  Summary summary_;
};

}  // namespace

absl::StatusOr<int> RunWorker(comm::Job& job, const WorkerOptions& options) { return Worker(job, options).Run(); }

}  // namespace lockstep::experiments
