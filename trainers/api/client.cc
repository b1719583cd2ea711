#include "trainers/api/client.h"

#include <ATen/ops/tensor.h>
#include <torch/nn/module.h>

#include <atomic>

#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "base/status.h"
#include "base/version.h"
#include "comm/plugin_choice.h"
#include "data/sampler.h"
#include "lockstep/error.h"
#include "models/torch_errors.h"
#include "trainers/device/setup.h"
#include "trainers/job_options.h"
#include "trainers/settings/settings.h"

namespace lockstep::trainers {
namespace {

std::atomic<const std::string*> face_in_job = nullptr;

// The engine's advice names the command's flags, for which a program has options and calls.
absl::Status ForPrograms(const absl::Status& status) {
  return {status.code(),
          absl::StrReplaceAll(status.message(),
                              {{"--no-deterministic", "the option deterministic=False"},
                               {"Add --deterministic", "Leave the option `deterministic` on"},
                               {"(--batch-size, --accumulate)", "(the option batch_size, and the call accumulate)"},
                               {"--batch-size", "batch_size"}})};
}

void ThrowIfError(const absl::Status& status) {
  if (!status.ok()) throw Error(std::string(ForPrograms(status).message()));
}

template <typename T>
T ValueOrThrow(absl::StatusOr<T> result) {
  ThrowIfError(result.status());
  return *std::move(result);
}

comm::JobOptions WithGrace(comm::JobOptions options) {
  options.grace = comm::kProgramGrace;
  return options;
}

}  // namespace

void SetOptions(Config& config, const Facts& options) {
  for (const auto& [key, text] : options)
    ThrowIfError(Prefixed(SettingOfAnyRun(key)->Set(config, text), "the option ", key, " "));
}

models::Model TensorsOf(const torch::nn::Module& module) {
  models::Model model;
  for (const auto& item : module.named_parameters()) model.parameters.push_back({item.key(), item.value()});
  for (const auto& item : module.named_buffers()) model.buffers.push_back({item.key(), item.value()});
  return model;
}

ModulePlacer PlacerOf(torch::nn::Module& module) {
  return [&module](at::Device device) {
    if (device.is_cuda()) module.to(device);
    return TensorsOf(module);
  };
}

std::optional<comm::LaunchEnvironment> DetectLauncherOrThrow() { return ValueOrThrow(comm::DetectLauncher()); }

absl::Status CheckSampleCount(int64_t count, int64_t most) {
  if (count >= 1 && count <= most) return absl::OkStatus();
  return Invalid("the data must have 1 to ", most, " samples, not ", count, ".");
}

at::Tensor ShardTable(int64_t count, int64_t replicas, uint64_t seed) {
  ThrowIfError(CheckSampleCount(count, data::kMaxSamples));
  return at::tensor(data::EpochOrder(count, replicas, seed), at::kLong).view({-1, replicas});
}

Client::SoleJob::SoleJob(const std::string& face) {
  const std::string* other = nullptr;
  if (face_in_job.compare_exchange_strong(other, &face)) return;
  throw Error("this process already has a " + *other +
              ", and can be in only one job.\nEnd that one first. For two models, put both in one module.");
}

Client::SoleJob::~SoleJob() { face_in_job = nullptr; }

Client::Client(std::string face, Config config, std::optional<comm::LaunchEnvironment> environment, bool is_part)
    : face_(std::move(face)),
      sole_job_(is_part ? nullptr : std::make_unique<SoleJob>(face_)),
      config_(std::move(config)),
      environment_(std::move(environment)),
      job_(ValueOrThrow(comm::Job::Join(environment_, WithGrace(JobOptionsOf(config_))))),
      group_(*job_) {
  config_.processes = job_->size();
  if (config_.threads == 0) config_.threads = defaults::kThreads;
}

absl::StatusOr<std::string> Client::SettlePlugin(const std::string& comm, int gpus) const {
  if (comm != "auto") return comm;
  const comm::PluginNeeds needs{.launcher = environment_ ? std::optional(environment_->launcher) : std::nullopt,
                                .one_host = job_->environment().one_host,
                                .local_processes = job_->local_size(),
                                .gpus = gpus};
  ASSIGN_OR_RETURN(const comm::PluginChoice choice, comm::ChoosePlugin(needs));
  return choice.name;
}

absl::Status Client::Place(const ModulePlacer& place) {
  const GpuSurvey survey = config_.device == "cpu" ? GpuSurvey() : SurveyGpus();
  if (config_.device == "auto") config_.device = survey.gpus.empty() && survey.problem.empty() ? "cpu" : "cuda";
  ASSIGN_OR_RETURN(config_.comm, SettlePlugin(comm::NamedPlugin(config_.comm), survey.gpus.size()));
  RETURN_IF_ERROR(group_.Prepare(config_, survey, survey.gpus.empty() ? CudaBuild() : DescribeCudaBuild(), gpu));
  config_.comm = group_.plugin().name;
  if (device().is_cuda()) UseDevice(device());
  model_ = place(device());
  for (const models::NamedTensor& parameter : model_.parameters) {
    if (!parameter.tensor.requires_grad()) frozen_.push_back(parameter);
  }
  thawed_.resize(frozen_.size());
  const at::Device found = FlatLayout(model_.parameters).device();
  if (found == device()) return absl::OkStatus();
  return Invalid("the module is on ", found.str(), ", but the option `device` is cpu.\nSet it to cuda.");
}

absl::Status Client::Adopt(const ModulePlacer& place, Facts facts, const EngineOptions& options) {
  RETURN_IF_ERROR(group_.OnAll([&] {
    RETURN_IF_ERROR(Place(place));
    return options.sharding == Sharding::kNone ? absl::OkStatus() : CheckShareNoMemory(model_.parameters);
  }));
  facts["the lockstep version"] = BuildVersion();
  for (const char* key :
       {"replicas", "device", "strategy", "reduction", "compression", "bucket_mb", "fusion_threshold_mb"})
    facts[absl::StrCat("the option ", key)] = SettingOfAnyRun(key)->Text(config_);
  for (int place = 0; const auto& [name, tensor] : model_.State()) {
    facts[name] = absl::StrCat(
        "tensor ", place++, ", ", c10::toString(tensor.scalar_type()), " [", absl::StrJoin(tensor.sizes(), ", "),
        tensor.requires_grad() ? "], trainable" : "]",
        tensor.numel() > 0 && tensor.has_storage() && tensor.storage().nbytes() == 0 ? ", without values" : "");
  }
  RETURN_IF_ERROR(job_->RequireSame(facts));
  RETURN_IF_ERROR(connect(group_));
  RETURN_IF_ERROR(engine_.emplace(model_, config_, group_.collectives(), options).BroadcastModel());
  if (options.sharding != Sharding::kParameters) return absl::OkStatus();
  engine_->ShardParameters();
  job_->BeforeEachCall([this] { return engine_ ? engine_->Settle() : absl::OkStatus(); });
  return absl::OkStatus();
}

std::vector<std::string_view> Client::Thawed() const {
  std::vector<std::string_view> names;
  for (const auto& [name, parameter] : frozen_) {
    if (parameter.requires_grad()) names.push_back(name);
  }
  return names;
}

void Client::FollowThaws() {
  const auto is_trainable = [](const models::NamedTensor& parameter) { return parameter.tensor.requires_grad(); };
  if (std::ranges::equal(frozen_, thawed_, {}, is_trainable)) return;
  std::transform(frozen_.begin(), frozen_.end(), thawed_.begin(), is_trainable);
  // Those that were trainable at first stay in, so that the layout doesn't depend on what a process has seen.
  std::vector<at::Tensor> paused;
  for (const auto& [name, parameter] : model_.parameters) {
    if (!parameter.requires_grad() && std::ranges::count(frozen_, name, &models::NamedTensor::name) == 0)
      paused.push_back(parameter.set_requires_grad(true));
  }
  engine_->LayOutAnew();
  for (const at::Tensor& parameter : paused) parameter.set_requires_grad(false);
}

absl::Status Client::CheckStillFrozen(std::string_view advice) const {
  for (size_t i = 0; i < frozen_.size(); ++i) {
    if (thawed_[i] || !frozen_[i].tensor.requires_grad()) continue;
    return Invalid(frozen_[i].name, " was frozen, and no longer is.\n", advice);
  }
  return absl::OkStatus();
}

absl::Status Client::Attempt(absl::FunctionRef<absl::Status()> body) {
  if (closed_) return Invalid("this ", face_, " has finished or failed.");
  if (in_call_) return Invalid("a function that ", face_, " calls can't call it in turn.");
  in_call_ = true;
  absl::Status status = models::CatchTorchErrors(body);
  in_call_ = false;
  if (status.ok()) return status;
  closed_ = true;
  status = job_->Fail(status);
  engine_.reset();
  if (on_failure) on_failure(ForPrograms(status));
  return status;
}

void Client::Call(absl::FunctionRef<absl::Status()> body) { ThrowIfError(Attempt(body)); }

absl::Status Client::Conclude(absl::FunctionRef<absl::Status()> conclude, int exit_status) {
  return Attempt([&] {
    RETURN_IF_ERROR(conclude());
    RETURN_IF_ERROR(job_->Leave(exit_status));
    closed_ = true;
    engine_.reset();
    return absl::OkStatus();
  });
}

void Client::Leave(absl::FunctionRef<absl::Status()> conclude, int exit_status) {
  ThrowIfError(Conclude(conclude, exit_status));
}

void Client::Close(absl::FunctionRef<absl::Status()> conclude) noexcept {
  if (closed_) return;
  if (std::uncaught_exceptions() > exceptions_at_start_)
    return Attempt([] { return absl::AbortedError("the program threw an exception."); }).IgnoreError();
  const absl::Status left = Conclude(conclude);
  if (left.ok()) return;
  // The program may be saving its work.
  if (std::current_exception() || std::uncaught_exceptions() > 0) return comm::PrintErrorOnce(left);
  comm::ExitWithError(left);
}

}  // namespace lockstep::trainers
