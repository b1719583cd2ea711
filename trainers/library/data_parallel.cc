#include "lockstep/data_parallel.h"

#include <ATen/ops/from_blob.h>
#include <torch/nn/module.h>

#include <algorithm>
#include <atomic>
#include <cstdlib>

#include "absl/strings/str_join.h"
#include "base/choice.h"
#include "base/status.h"
#include "base/version.h"
#include "comm/job.h"
#include "data/sampler.h"
#include "models/torch_errors.h"
#include "trainers/device/setup.h"
#include "trainers/library/data_parallel_state.h"
#include "trainers/packing.h"
#include "trainers/sync/gradient_sync.h"

namespace lockstep {
namespace {

constexpr int kStepsBetweenComparisons = 100;

absl::Status Check(const DataParallelOptions& options) {
  RETURN_IF_ERROR(Prefixed(CheckChoice(options.device, {"cpu", "cuda"}), "device "));
  RETURN_IF_ERROR(Prefixed(CheckChoice(options.strategy, {"ddp", "horovod"}), "strategy "));
  RETURN_IF_ERROR(Prefixed(CheckChoice(options.reduction, {"ordered", "native"}), "reduction "));
  RETURN_IF_ERROR(Prefixed(CheckChoice(options.compression, {"none", "fp16"}), "compression "));
  for (const double amount :
       {options.bucket_mb, options.fusion_threshold_mb, options.cycle_time_ms, options.timeout - 1}) {
    if (!(amount >= 0 && amount <= 1e6))
      return Invalid("sizes and times must lie between 0 and 1e6, and timeout must be at least 1.");
  }
  return absl::OkStatus();
}

std::string PluginName(const DataParallelOptions& options, const std::optional<comm::LaunchEnvironment>& environment) {
  if (options.comm != "auto") return options.comm;
  if (const char* named = std::getenv("LOCKSTEP_COMM"); named != nullptr && *named != '\0') return named;
  if (options.device == "cuda") return "nccl";
  const bool has_gloo = std::ranges::count(comm::AvailablePlugins(), "gloo") > 0;
  return (environment ? environment->launcher == comm::Launcher::kMpirun : !has_gloo) ? "mpi" : "gloo";
}

void ThrowIfError(const absl::Status& status) {
  if (!status.ok()) throw Error(std::string(status.message()));
}

// A launcher gives a process one place in one job.
class SoleJob {
 public:
  SoleJob() {
    if (!taken_.exchange(true)) return;
    throw Error("this process already has a DataParallel.\nPut both models in one module, and wrap that.");
  }
  SoleJob(const SoleJob&) = delete;
  ~SoleJob() { taken_ = false; }

 private:
  static inline std::atomic<bool> taken_ = false;
};

}  // namespace

class DataParallel::State {
 public:
  State(torch::nn::Module& module, const DataParallelOptions& options) : share_buffers_(options.strategy == "ddp") {
    ThrowIfError(Check(options));
    const absl::StatusOr<std::optional<comm::LaunchEnvironment>> environment = comm::DetectLauncher();
    ThrowIfError(environment.status());
    auto joined = comm::Job::Join(*environment, {.interface = options.interface,
                                                 .timeout = std::chrono::duration<double>(options.timeout),
                                                 .grace = comm::kProgramGrace});
    ThrowIfError(joined.status());
    job = *std::move(joined);
    Run([&] {
      RETURN_IF_ERROR(job->Agree(models::CatchTorchErrors([&] { return Adopt(module, options); })));
      RETURN_IF_ERROR(Compare(options));
      RETURN_IF_ERROR(Connect(PluginName(options, *environment)));
      return Start(options);
    });
  }

  // An error in `body` fails the job, and its root cause is thrown.
  void Run(absl::FunctionRef<absl::Status()> body) {
    if (finished) throw Error("this DataParallel has finished or failed.");
    const absl::Status status = models::CatchTorchErrors(body);
    finished |= !status.ok();
    if (!status.ok()) ThrowIfError(job->Fail(status));
  }

  absl::Status Backward(const at::Tensor& loss) {
    RETURN_IF_ERROR(CheckStillFrozen());
    sync->Backward(loss, {}, /*last_batch=*/true);
    RETURN_IF_ERROR(sync->Finish());
    ASSIGN_OR_RETURN(const bool loaded, PublishGradients());
    if (steps_++ % kStepsBetweenComparisons == 0 || loaded)
      RETURN_IF_ERROR(trainers::CheckSameParameters(*layout_, *collectives_));
    return share_buffers_ ? buffers_->Run(*collectives_) : absl::OkStatus();
  }

  absl::Status BroadcastModule() {
    for (const auto& [name, parameter] : model_.parameters)
      RETURN_IF_ERROR(collectives_->Broadcast(parameter.detach(), "the broadcast of parameters"));
    return buffers_->Run(*collectives_);
  }

  SoleJob sole_job;
  std::unique_ptr<comm::Job> job;
  at::Device device = at::kCPU;
  bool finished = false;

 private:
  absl::Status Adopt(torch::nn::Module& module, const DataParallelOptions& options) {
    if (options.device == "cuda") {
      const trainers::GpuSurvey survey = trainers::SurveyGpus();
      if (survey.gpus.empty()) return Invalid("the device is cuda, but no GPU is visible. ", survey.problem);
      device = at::Device(at::kCUDA, trainers::GpuOfRank(job->local_rank(), survey.gpus.size()));
      RETURN_IF_ERROR(trainers::CheckUsable(survey.gpus[device.index()], survey, trainers::DescribeCudaBuild()));
      trainers::UseDevice(device);
      module.to(device);
    }
    for (const auto& item : module.named_parameters()) model_.parameters.push_back({item.key(), item.value()});
    for (const auto& item : module.named_buffers()) model_.buffers.push_back({item.key(), item.value()});
    for (const models::NamedTensor& parameter : model_.parameters) {
      if (!parameter.tensor.requires_grad()) frozen_.push_back(parameter);
    }
    layout_.emplace(model_.parameters);
    if (layout_->device() == device) return absl::OkStatus();
    return Invalid("the module is on ", layout_->device().str(), ", but the option `device` is cpu.\nSet it to cuda.");
  }

  absl::Status Compare(const DataParallelOptions& options) const {
    std::map<std::string, std::string> facts = {
        {"the lockstep version", kVersion},
        {"the options", absl::StrJoin(std::tie(options.device, options.strategy, options.reduction, options.compression,
                                               options.bucket_mb, options.fusion_threshold_mb),
                                      " ")}};
    for (int place = 0; const auto& [name, tensor] : model_.State()) {
      facts[name] = absl::StrCat("tensor ", place++, ", ", c10::toString(tensor.scalar_type()), " [",
                                 absl::StrJoin(tensor.sizes(), ", "), tensor.requires_grad() ? "], trainable" : "]");
    }
    return job->RequireSame(facts);
  }

  absl::Status Connect(const std::string& name) {
    const absl::StatusOr<comm::Plugin> plugin = comm::Plugin::Load(name);
    RETURN_IF_ERROR(job->Agree(plugin.status()));
    ASSIGN_OR_RETURN(comm::Communicator * communicator,
                     job->Connect(*plugin, device.is_cuda() && plugin->info().cuda_memory ? device.index() : -1));
    collectives_.emplace(*communicator, device);
    return absl::OkStatus();
  }

  absl::Status Start(const DataParallelOptions& options) {
    buffers_.emplace(model_.buffers, device);
    RETURN_IF_ERROR(BroadcastModule());
    sync.emplace(*layout_, *collectives_, trainers::SyncOptionsOf(options, job->size()), nullptr);
    gradients_ = layout_->Views(sync->mean());
    return absl::OkStatus();
  }

  // Nothing would average a thawed parameter's gradient, and the ranks would drift apart.
  absl::Status CheckStillFrozen() const {
    for (const auto& [name, parameter] : frozen_) {
      if (!parameter.requires_grad()) continue;
      return Invalid(name, " was frozen when DataParallel was made, and no longer is.\n",
                     "Leave it trainable until then, and freeze it afterwards.");
    }
    return absl::OkStatus();
  }

  // torch::load gives parameters new memory.
  bool ParametersHaveMoved() {
    std::vector<const void*> addresses;
    for (int i = 0; i < layout_->size(); ++i) addresses.push_back(layout_->parameter(i).const_data_ptr());
    std::swap(addresses, addresses_);
    return addresses != addresses_;
  }

  // A parameter that no rank used gets no gradient, so that the optimizer leaves it alone as it would in one process.
  // Returns whether any rank has loaded parameters since the last step. GPUs don't say, as they would have to wait.
  absl::StatusOr<bool> PublishGradients() {
    std::vector<uint8_t> unused;
    for (int i = 0; i < layout_->size(); ++i) unused.push_back(!sync->used(i));
    // One more flag travels with them, unless that would make a GPU's rank wait.
    if (device.is_cpu()) unused.push_back(!ParametersHaveMoved());
    RETURN_IF_ERROR(collectives_->Intersect(unused, "the search for unused parameters"));
    for (int i = 0; i < layout_->size(); ++i) {
      if (!unused[i]) layout_->parameter(i).mutable_grad() = gradients_[i].variable_data();
    }
    return device.is_cpu() && unused.back() == 0;
  }

  bool share_buffers_;
  int64_t steps_ = 0;
  std::vector<const void*> addresses_;
  models::Model model_;
  std::vector<models::NamedTensor> frozen_;
  std::optional<trainers::FlatLayout> layout_;
  std::optional<trainers::BufferBroadcast> buffers_;
  std::optional<trainers::Collectives> collectives_;
  std::vector<at::Tensor> gradients_;

 public:
  std::optional<trainers::GradientSync> sync;  // Last, as it uses the others until it is destroyed.
};

DataParallel::DataParallel(torch::nn::Module& module, const DataParallelOptions& options)
    : state_(std::make_unique<State>(module, options)) {}

DataParallel::~DataParallel() {
  if (state_->finished) return;
  if (std::uncaught_exceptions() > 0) {
    state_->job->Fail(absl::AbortedError("the program threw an exception.")).IgnoreError();
  } else if (const absl::Status left = state_->job->Leave(); !left.ok()) {
    comm::ExitWithError(state_->job->Fail(left));
  }
}

int DataParallel::rank() const { return state_->job->rank(); }
int DataParallel::size() const { return state_->job->size(); }
at::Device DataParallel::device() const { return state_->device; }

at::Tensor DataParallel::Shard(int64_t count, uint64_t seed) const {
  if (count < 1 || count > data::kMaxSamples)
    throw Error(absl::StrCat("Shard takes 1 to ", data::kMaxSamples, " samples, not ", count, "."));
  std::vector<int64_t> order = data::EpochOrder(count, size(), seed);
  return at::from_blob(order.data(), {std::ssize(order) / size(), size()}, at::kLong)
      .select(1, rank())
      .clone(at::MemoryFormat::Contiguous);
}

void DataParallel::Backward(const at::Tensor& loss) {
  state_->Run([&] { return state_->Backward(loss); });
}

void DataParallel::Accumulate(const at::Tensor& loss) {
  state_->Run([&] {
    state_->sync->Backward(loss, {}, /*last_batch=*/false);
    return absl::OkStatus();
  });
}

double DataParallel::Mean(double value) {
  double sum = 0;
  state_->Run([&] {
    ASSIGN_OR_RETURN(const std::vector<std::string> values, state_->job->AllGather(trainers::Pack({value})));
    for (const std::string& bytes : values) sum += trainers::Unpack(bytes)[0];
    return absl::OkStatus();
  });
  return sum / size();
}

void DataParallel::BroadcastModule() {
  state_->Run([this] { return state_->BroadcastModule(); });
}

void DataParallel::BroadcastState(torch::optim::Optimizer& optimizer) {
  state_->Run([&] {
    RETURN_IF_ERROR(state_->BroadcastModule());
    return trainers::BroadcastOptimizer(optimizer, *state_->job);
  });
}

void DataParallel::Finish() {
  state_->Run([this] { return state_->job->Leave(); });
  state_->finished = true;
  state_->sync.reset();
}

}  // namespace lockstep
