#include "trainers/settings/settings.h"

#include <algorithm>
#include <cmath>

#include "absl/functional/overload.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "base/choice.h"
#include "base/status.h"
#include "base/text.h"

namespace lockstep::experiments {
namespace {

using enum Role;

std::vector<Setting> MakeSettings() {
  std::vector<Setting> all;
  const auto add = [&all](const char* group, std::initializer_list<Setting> settings) {
    for (const Setting& setting : settings) all.emplace_back(setting).group = group;
  };
  // clang-format off
  add("Model", {
    {"model", &Config::model, kMathematics, "NAME", "mlp, resnet18, resnet34, resnet50, or a TorchScript FILE.pt"},
    {"classes", &Config::classes, kMathematics, "N", "Outputs of the model; 0 takes the data's classes", 0, 1e6},
    {"hidden", &Config::hidden, kMathematics, "N", "Width of the MLP's hidden layer", 1, 1e6},
    {"stem", &Config::stem, kMathematics, "imagenet|cifar", "A ResNet's first layer: 7x7 with pooling, or 3x3"},
    {"dropout", &Config::dropout, kMathematics, "P", "Dropout before the last layer", 0, 0.99},
    {"sync_batchnorm", &Config::sync_batchnorm, kMathematics, "", "BatchNorm statistics over all replicas"},
    {"init", &Config::init, kMathematics, "FILE", "Start from the weights in a safetensors file or a run's folder"},
  });
  add("Data", {
    {"dataset", &Config::dataset, kMathematics, "NAME",
     "mnist, fashion-mnist, fashion-mnist-sample, cifar10, image-folder or numpy"},
    {"data_dir", &Config::data_dir, kLocal, "DIR", "Where the data is; else LOCKSTEP_DATA, else it is downloaded"},
    {"image_size", &Config::image_size, kMathematics, "N", "Scale an image folder's images to NxN; 0 keeps them", 0, 4096},
    {"array_layout", &Config::array_layout, kMathematics, "auto|channels-first|channels-last",
     "Where NumPy image arrays have their channels"},
    {"reshuffle", &Config::reshuffle, kMathematics, "", "A new order each epoch, as with set_epoch"},
    {"normalize", &Config::normalize, kMathematics, "", "Give each channel mean 0 and deviation 1"},
    {"crop_padding", &Config::crop_padding, kMathematics, "N", "Pad by N pixels and crop at random", 0, 127},
    {"flip", &Config::flip, kMathematics, "", "Mirror half of the images"},
  });
  add("Training", {
    {"replicas", &Config::replicas, kMathematics, "R", "Copies of the model, each with its own shard", 1, 65536},
    {"batch_size", &Config::batch_size, kMathematics, "N", "Samples in one replica's batch", 1},
    {"accumulate", &Config::accumulate, kMathematics, "N", "Batches whose gradients make one step", 1},
    {"epochs", &Config::epochs, kLength, "N", "Passes over the data", 1},
    {"steps_per_epoch", &Config::steps_per_epoch, kMathematics, "N", "End each epoch after N steps; 0 runs it whole"},
    {"seed", &Config::seed, kMathematics, "N", "Seeds the weights, order, augmentation and dropout", 0, 4294967295.0},
    {"eval", &Config::eval, kPlacement, "", "Test after each epoch"},
  });
  add("Optimizer", {
    {"optimizer", &Config::optimizer, kMathematics, "sgd|adamw", "The update rule"},
    {"lr", &Config::lr, kMathematics, "RATE", "Learning rate", 0, 1e38},
    {"momentum", &Config::momentum, kMathematics, "M", "SGD's momentum", 0, 0.9999},
    {"nesterov", &Config::nesterov, kMathematics, "", "Nesterov momentum"},
    {"weight_decay", &Config::weight_decay, kMathematics, "W", "Weight decay, on every parameter"},
    {"beta1", &Config::beta1, kMathematics, "B", "AdamW's first decay rate", 0, 0.999999},
    {"beta2", &Config::beta2, kMathematics, "B", "AdamW's second decay rate", 0, 0.999999},
    {"epsilon", &Config::epsilon, kMathematics, "E", "AdamW's guard against division by zero", 1e-30, 1},
    {"clip_norm", &Config::clip_norm, kMathematics, "NORM", "Clip the mean gradient to this norm; 0 does not"},
    {"scale_lr", &Config::scale_lr, kMathematics, "", "Multiply the learning rate by the number of replicas"},
    {"warmup_epochs", &Config::warmup_epochs, kMathematics, "E", "Raise the learning rate linearly over the first E epochs"},
    {"schedule", &Config::schedule, kMathematics, "constant|step|cosine", "How the learning rate falls"},
    {"decay_every", &Config::decay_every, kMathematics, "EPOCHS", "Length of one stair of the step schedule", 1},
    {"decay_factor", &Config::decay_factor, kMathematics, "F", "What each stair multiplies the learning rate by", 0, 1},
  });
  add("Synchronization", {
    {"strategy", &Config::strategy, kPlacement, "ddp|horovod", "When gradients move"},
    {"reduction", &Config::reduction, kMathematics, "ordered|native",
     "How they are added: in one fixed order, or by the plugin's all-reduce"},
    {"compression", &Config::compression, kMathematics, "none|fp16", "Send and add gradients in half precision"},
    {"bucket_mb", &Config::bucket_mb, kPlacement, "MIB", "Size of ddp's buckets", 0, 1e6},
    {"fusion_threshold_mb", &Config::fusion_threshold_mb, kPlacement, "MIB", "Size of horovod's fusion buffer", 0, 1e6},
    {"cycle_time_ms", &Config::cycle_time_ms, kPlacement, "MS", "Time between horovod's negotiations", 0, 1e4},
  });
  add("Hardware", {
    {"comm", &Config::comm, kPlacement, "PLUGIN", "auto, gloo, mpi, nccl, or the path of a plugin"},
    {"processes", &Config::processes, kPlacement, "P", "Processes that share the replicas; 0 chooses", 0, 65536},
    {"threads", &Config::threads, kMathematics, "N", "Compute threads of each process; changes the rounding", 1, 1024},
    {"device", &Config::device, kMathematics, "auto|cpu|cuda", "Where to compute"},
    {"precision", &Config::precision, kMathematics, "fp32|tf32|fp16|bf16", "Arithmetic of the forward and backward pass"},
    {"deterministic", &Config::deterministic, kMathematics, "", "Use only GPU kernels that repeat bit for bit"},
    {"cuda_graph", &Config::cuda_graph, kPlacement, "", "Replay each step as one CUDA graph"},
    {"interface", &Config::interface, kLocal, "NAME", "Network interface; else the one that leads to the master"},
    {"timeout", &Config::timeout, kLocal, "SECONDS", "How long a rank may be absent or silent", 1, 1e6},
  });
  add("Run", {
    {"name", &Config::name, kLocal, "TEXT", "Names the run in folders and reports; else the file's name"},
    {"checkpoint_every", &Config::checkpoint_every, kPlacement, "STEPS", "Checkpoint this often, besides each epoch"},
    {"keep_checkpoints", &Config::keep_checkpoints, kLocal, "N", "How many of the newest checkpoints stay", 1},
  });
  // clang-format on
  return all;
}

std::string NumberText(double value) {
  return value == std::trunc(value) && std::abs(value) < 1e15 ? absl::StrCat(static_cast<int64_t>(value))
                                                              : ExactText(value);
}

absl::Status CheckRange(const Setting& setting, double value, std::string_view text) {
  if (std::isnan(value)) return Invalid("must be a number, not '", text, "'.");
  if (value < setting.least) return Invalid("must be at least ", NumberText(setting.least), ", not ", text, ".");
  if (value > setting.most) return Invalid("must be at most ", NumberText(setting.most), ", not ", text, ".");
  return absl::OkStatus();
}

// Keywords are taken in any letter case. Paths, names and models, which programs register, stay as they are.
absl::Status SetText(const Setting& setting, std::string_view text, std::string& value) {
  const std::vector<std::string> choices = absl::StrSplit(setting.value_name, '|');
  const std::string lower = absl::AsciiStrToLower(text);
  const bool names_a_plugin = lower == "auto" || lower == "gloo" || lower == "mpi" || lower == "nccl";
  const bool is_keyword = setting.key == "dataset" || (setting.key == "comm" && names_a_plugin) ||
                          (choices.size() > 1 && std::ranges::count(choices, lower) > 0);
  value = is_keyword ? lower : text;
  return choices.size() == 1 ? absl::OkStatus() : CheckChoice(value, choices);
}

}  // namespace

std::string Setting::flag() const { return absl::StrReplaceAll(key, {{"_", "-"}}); }

std::string Setting::Text(const Config& config) const {
  return std::visit(absl::Overload{
                        [&](bool Config::* member) -> std::string { return config.*member ? "true" : "false"; },
                        [&](int64_t Config::* member) { return absl::StrCat(config.*member); },
                        [&](double Config::* member) { return NumberText(config.*member); },
                        [&](std::string Config::* member) { return config.*member; },
                    },
                    field);
}

absl::Status Setting::Set(Config& config, std::string_view text) const {
  return std::visit(absl::Overload{
                        [&](bool Config::* member) {
                          if (absl::SimpleAtob(text, &(config.*member))) return absl::OkStatus();
                          return Invalid("must be true or false, not '", text, "'.");
                        },
                        [&](int64_t Config::* member) {
                          if (key == "processes" && absl::EqualsIgnoreCase(text, "auto")) text = "0";
                          if (absl::SimpleAtoi(text, &(config.*member))) return CheckRange(*this, config.*member, text);
                          return Invalid("must be a whole number, not '", text, "'.");
                        },
                        [&](double Config::* member) {
                          if (absl::SimpleAtod(text, &(config.*member))) return CheckRange(*this, config.*member, text);
                          return Invalid("must be a number, not '", text, "'.");
                        },
                        [&](std::string Config::* member) { return SetText(*this, text, config.*member); },
                    },
                    field);
}

const std::vector<Setting>& Settings() {
  static const std::vector<Setting> settings = MakeSettings();
  return settings;
}

absl::StatusOr<const Setting*> FindSetting(std::string_view key) {
  constexpr size_t kLongestKey = 60;
  key = key.substr(0, kLongestKey);
  std::vector<std::string> keys;
  for (const Setting& setting : Settings()) {
    if (setting.key == key || setting.flag() == key) return &setting;
    keys.push_back(setting.key);
  }
  const std::string hint = key == "learning_rate" ? " Did you mean 'lr'?" : DidYouMean(key, keys);
  return Invalid("there is no setting '", key, "'.", hint.empty() ? " `lockstep train --help` lists them." : hint);
}

std::vector<const Setting*> Differences(const Config& a, const Config& b) {
  std::vector<const Setting*> different;
  for (const Setting& setting : Settings()) {
    if (setting.Text(a) != setting.Text(b)) different.push_back(&setting);
  }
  return different;
}

absl::Status Validate(const Config& config) {
  const std::string replicas = Counted(config.replicas, "replica");
  if (config.processes > config.replicas) {
    return Invalid(
        config.processes, " processes are more than the experiment's ", replicas,
        ", and each process needs one.\nUse fewer processes, or raise --replicas, which changes the result.");
  }
  if (config.sync_batchnorm && config.processes != 0 && config.processes != config.replicas) {
    return Invalid("sync_batchnorm needs one replica a process, as all replicas must be in the same layer at once.\n",
                   "Run the ", replicas, " with --processes=", config.replicas, ".");
  }
  if (config.optimizer == "adamw" && (config.momentum != 0 || config.nesterov)) {
    return Invalid("momentum and nesterov belong to SGD, and the optimizer is adamw.\n",
                   "Use --momentum=0 --no-nesterov; AdamW's own momentum is --beta1.");
  }
  if (config.nesterov && config.momentum == 0) {
    return Invalid("nesterov needs momentum.\nAdd --momentum=0.9, say.");
  }
  if (config.cuda_graph && config.strategy != "ddp") {
    return Invalid("cuda_graph needs the ddp strategy, as horovod decides anew in each step what to send.");
  }
  return absl::OkStatus();
}

}  // namespace lockstep::experiments
