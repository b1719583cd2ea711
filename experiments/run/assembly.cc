#include "experiments/run/assembly.h"

#include <ATen/core/grad_mode.h>
#include <ATen/ops/zeros.h>

#include <algorithm>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "base/status.h"
#include "base/text.h"
#include "data/size_limit.h"
#include "models/kernels/elementary.h"
#include "models/make_model.h"
#include "models/portability.h"
#include "models/torch_errors.h"
#include "trainers/device/setup.h"
#include "trainers/engine/replica_buffers.h"
#include "trainers/optim/update_rule.h"
#include "trainers/tasks/evaluation.h"

namespace lockstep::experiments {
namespace {

absl::Status Probe(const models::Model& model, const data::Dataset& dataset, at::Device device) {
  const data::Split& train = dataset.train;
  const at::NoGradGuard no_grad;
  const at::Tensor images =
      at::zeros({2, train.height, train.width, train.channels}, at::TensorOptions(device)).permute({0, 3, 1, 2});
  model.set_training(false);
  at::Tensor logits;
  const absl::Status ran = models::CatchTorchErrors([&] {
    logits = trainers::Forward(model, images);
    return absl::OkStatus();
  });
  if (!ran.ok())
    return Invalid("the model fails on a batch of shape [", absl::StrJoin(images.sizes(), ", "), "]: ", ran.message());
  if (logits.dim() == 2 && logits.size(0) == 2 && logits.size(1) >= dataset.classes) return absl::OkStatus();
  return Invalid(
      "for 2 images the model gives outputs of shape [", absl::StrJoin(logits.sizes(), ", "), "], and the data has ",
      dataset.classes,
      " classes.\nIt needs a row for each image and a column for each class; --classes sets a built-in model's.");
}

models::ModelOptions OptionsOf(const Config& config, const data::Dataset& dataset) {
  return {.channels = dataset.train.channels,
          .height = dataset.train.height,
          .width = dataset.train.width,
          .classes = config.classes > 0 ? config.classes : dataset.classes,
          .hidden = config.hidden,
          .cifar_stem = config.stem == "cifar",
          .dropout = config.dropout};
}

}  // namespace

absl::Status CheckMemory(const Config& config, const data::Dataset& dataset, int processes, bool training) {
  const bool mlp = config.model == "mlp";
  if (!mlp && !config.model.starts_with("resnet")) return absl::OkStatus();
  // Only these layers grow with the settings.
  const double classes = config.classes > 0 ? config.classes : dataset.classes;
  const double weights = mlp ? config.hidden * (dataset.train.image_bytes() + classes)
                             : (config.model == "resnet50" ? 2048 : 512) * classes;
  const double optimizer_copies =
      trainers::UpdateRuleOf(config).moments(config) / (config.shard_optimizer ? 1.0 * config.processes : 1);
  // A GPU's weights are drawn on the host, and all else stays on the GPU.
  const double copies = training && config.device == "cpu" ? 2 + optimizer_copies : 1;
  const double bytes = sizeof(float) * weights * copies * processes, memory = data::MachineMemory();
  if (bytes <= memory) return absl::OkStatus();
  return absl::ResourceExhaustedError(absl::StrFormat(
      "%s with %s%.0f classes needs at least %.1f GiB of memory for %s, and this machine or job has %.1f GiB.\n"
      "Lower %s--classes or --processes.",
      config.model, mlp ? absl::StrCat("hidden = ", config.hidden, " and ") : "", classes, bytes / (1 << 30),
      Counted(processes, "process", "processes"), memory / (1 << 30), mlp ? "--hidden, " : ""));
}

absl::StatusOr<models::Model> BuildModel(const Config& config, const data::Dataset& dataset, at::Device device,
                                         models::ReplicaGather gather) {
  if (models::IsModelFile(config.model) && config.dropout > 0) {
    return Invalid("dropout can't be added to a TorchScript model.\nPut it in the model, and pass --dropout=0.");
  }
  models::ModelOptions options = OptionsOf(config, dataset);
  // Its count of owners shows whether any layer took it.
  const auto shared = std::make_shared<models::ReplicaGather>(std::move(gather));
  if (config.sync_batchnorm) options.sync_batchnorm = [shared](const at::Tensor& value) { return (*shared)(value); };
  ASSIGN_OR_RETURN(models::Model model, models::MakeModel(config.model, options, config.seed, device));
  options.sync_batchnorm = nullptr;
  if (!trainers::PrefersChannelsLast(device, trainers::PrecisionOf(config))) models::UseChannelsFirst(model);
  if (config.sync_batchnorm && shared.use_count() == 1) {
    return Invalid("sync_batchnorm is set, but ", config.model,
                   " has none of Lockstep's BatchNorm layers.\nAdd --no-sync-batchnorm.");
  }
  RETURN_IF_ERROR(Probe(model, dataset, device));
  return model;
}

std::string WhyUnportable(const Config& config, const data::Dataset& dataset) {
  if (config.device != "cpu") return "the run is on a GPU";
  if (!models::HasPortableArithmetic()) return "this CPU lacks AVX2 or FMA";
  if (config.precision != "fp32") return "the precision is " + config.precision;
  if (config.sync_batchnorm) return "sync_batchnorm uses LibTorch's sums";
  if (models::IsModelFile(config.model)) return "the model is TorchScript";
  if (models::IsBuiltInModel(config.model)) return "";
  const models::ModelOptions options = OptionsOf(config, dataset);
  std::string operation;
  const absl::Status ran = models::CatchTorchErrors([&] {
    const auto build = [&] { return models::MakeModel(config.model, options, config.seed, at::kCPU).value(); };
    operation = models::FirstUnportableOperation(build, options);
    return absl::OkStatus();
  });
  return !ran.ok() ? "the model failed on a trial batch" : operation.empty() ? "" : "the model uses " + operation;
}

absl::Status CheckBatches(const Config& config, const trainers::EpochPlan& plan, const models::Model& model) {
  const bool pooled = config.sync_batchnorm && config.replicas > 1;
  if (pooled || std::ranges::none_of(model.buffers, trainers::IsBatchNormBuffer) ||
      plan.BatchesOf(plan.steps() - 1).back().count > 1)
    return absl::OkStatus();
  return Invalid("a replica's ", plan.samples_per_replica, " samples in batches of ", plan.batch_size,
                 " leave a batch of one sample, on which BatchNorm can't train.\nChange --batch-size or --replicas.");
}

}  // namespace lockstep::experiments
