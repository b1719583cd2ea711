#include "trainers/api/kept_state.h"

#include <ATen/ops/from_blob.h>
#include <torch/nn/module.h>
#include <torch/optim/schedulers/lr_scheduler.h>

#include <algorithm>

#include "absl/strings/str_split.h"
#include "base/status.h"
#include "base/text.h"
#include "models/io/weights.h"
#include "models/torch_errors.h"
#include "trainers/api/optimizer_state.h"
#include "trainers/checkpoint/state.h"

namespace lockstep::trainers {
namespace {

std::string StoredName(const std::string& name, int rank) {
  return rank == 0 ? "state/" + name : absl::StrCat("state of rank ", rank, "/", name);
}

template <typename Number>
Keeper NumberKeeper(Number& value) {
  return {[&value] { return std::string(reinterpret_cast<const char*>(&value), sizeof(value)); },
          [&value](const std::string& bytes) {
            TORCH_CHECK(bytes.size() == sizeof(value), "it is of another type.");
            bytes.copy(reinterpret_cast<char*>(&value), sizeof(value));
          }};
}

std::vector<models::StoredTensor> Parsed(const std::string& bytes) {
  absl::StatusOr<models::Safetensors> parsed = models::ParseSafetensors(bytes);
  TORCH_CHECK(parsed.ok(), "it is of another type.");
  return std::move(parsed->tensors);
}

}  // namespace

Keeper KeeperOf(int64_t& value) { return NumberKeeper(value); }
Keeper KeeperOf(double& value) { return NumberKeeper(value); }

Keeper KeeperOf(at::Tensor& value, at::Device device) {
  const auto save = [&value] {
    std::vector<models::NamedTensor> tensors;
    if (value.defined()) tensors.push_back({value.is_cpu() ? "cpu" : "cuda", value});
    return models::SerializeWeights(tensors);
  };
  const auto load = [&value, device](const std::string& bytes) {
    const std::vector<models::StoredTensor> stored = Parsed(bytes);
    if (stored.empty()) return value.reset();
    const at::Tensor saved = models::ToTensor(stored[0]).to(stored[0].name == "cpu" ? at::kCPU : device);
    if (value.defined() && value.sizes() == saved.sizes() && value.options().type_equal(saved.options())) {
      value.detach().copy_(saved);
    } else {
      value = saved.clone();
    }
  };
  return {save, load};
}

Keeper KeeperOf(torch::nn::Module& module) {
  return {[&module] { return models::SerializeWeights(TensorsOf(module).State()); },
          [&module](const std::string& bytes) {
            const absl::Status restored =
                CheckpointReader({.tensors = Parsed(bytes)}).Fill("", TensorsOf(module).State());
            TORCH_CHECK(restored.ok(), restored.message());
          }};
}

Keeper KeeperOf(torch::optim::Optimizer& optimizer, const std::string& name, Client& client) {
  const auto in_transit = std::make_shared<std::vector<models::NamedTensor>>();
  const bool is_sharded = client.engine().sharding() != Sharding::kNone && UpdatesEachParameterAlone(optimizer);
  const Owns owns = [is_sharded, &client](const at::Tensor& one) { return !is_sharded || client.engine().Owns(one); };
  return {.save =
              [&optimizer, in_transit] {
                ArchiveParts state = SaveOptimizer(optimizer);
                *in_transit = std::move(state.tensors);
                return state.outline;
              },
          .load =
              [&optimizer, in_transit, owns](const std::string& bytes) {
                TORCH_CHECK(!bytes.empty(), "its `save` wrote nothing, so its state and learning rate are lost.\n",
                            "Give it `save` and `load`, and start a new run.");
                LoadOptimizer({bytes, std::exchange(*in_transit, {})}, optimizer, owns);
              },
          .start = [&optimizer, name, &client, owns, is_sharded]() -> absl::StatusOr<Facts> {
            RETURN_IF_ERROR(CheckParametersAreOf(client.model(), name, optimizer));
            RETURN_IF_ERROR(BroadcastOptimizer(optimizer, client.job()));
            DropState(optimizer, owns);
            if (client.engine().sharding() != Sharding::kNone && !is_sharded && client.group().first())
              PrintNote(absl::StrCat("'", name,
                                     "' may look at all parameters together, so each process keeps all its state."));
            return DescribeOptimizer(name, optimizer);
          },
          .tensors_to_save = [in_transit] { return std::exchange(*in_transit, {}); },
          .tensors_to_load =
              [in_transit](const std::string& bytes) {
                return *in_transit = IsWholeArchive(bytes) ? std::vector<models::NamedTensor>() : EmptyTensorsOf(bytes);
              },
          .clear = [&optimizer] { optimizer.state().clear(); },
          .is_sharded = is_sharded,
          .check =
              [&optimizer, name, owns, is_sharded] {
                if (!is_sharded || !DropState(optimizer, owns)) return absl::OkStatus();
                return Invalid("'", name,
                               "' is sharded, and has updated parameters of other ranks.\nCall run.Update(optimizer) "
                               "in place of its step().");
              }};
}

Keeper KeeperOf(torch::optim::LRScheduler& scheduler) {
  // The count is all its state, and it shows that only to derived classes.
  struct Derived : torch::optim::LRScheduler {
    using LRScheduler::step_count_;
  };
  return NumberKeeper(scheduler.*&Derived::step_count_);
}

Keeper FrozenParametersKeeper(const models::Model& model) {
  return {[&model] {
            std::string flags;
            for (const auto& [name, parameter] : model.parameters) flags += parameter.requires_grad() ? '1' : '0';
            return flags;
          },
          [&model](const std::string& flags) {
            for (size_t i = 0; i < model.parameters.size(); ++i)
              model.parameters[i].tensor.set_requires_grad(flags.at(i) == '1');
          }};
}

Keeper ModesKeeper(torch::nn::Module& module) {
  return {[&module] {
            std::string flags = module.is_training() ? "1" : "0";
            for (const auto& part : module.modules(/*include_self=*/false)) flags += part->is_training() ? '1' : '0';
            return flags;
          },
          [&module](const std::string& flags) {
            // Parents come first, as train() also sets their children.
            module.train(flags.at(0) == '1');
            for (size_t i = 1; const auto& part : module.modules(/*include_self=*/false)) {
              if (i < flags.size()) part->train(flags[i++] == '1');
            }
          }};
}

// A line for each group holds the places of its parameters in the model.
Keeper GroupsKeeper(torch::optim::Optimizer& optimizer, const models::Model& model) {
  const auto save = [&optimizer, &model] {
    std::map<const void*, size_t> places;
    for (size_t i = 0; i < model.parameters.size(); ++i) places[model.parameters[i].tensor.unsafeGetTensorImpl()] = i;
    std::string lines;
    for (const torch::optim::OptimizerParamGroup& group : optimizer.param_groups()) {
      for (const at::Tensor& parameter : group.params()) {
        const auto place = places.find(parameter.unsafeGetTensorImpl());
        TORCH_CHECK(place != places.end(), "an optimizer has been given a tensor that is no parameter of the module.");
        absl::StrAppend(&lines, place->second, " ");
      }
      lines += '\n';
    }
    return lines;
  };
  const auto load = [&optimizer, &model](const std::string& text) {
    const std::vector<std::string> lines = absl::StrSplit(text, '\n');
    while (optimizer.param_groups().size() + 1 < lines.size()) {
      std::vector<at::Tensor> parameters;
      for (const std::string_view place :
           absl::StrSplit(lines[optimizer.param_groups().size()], ' ', absl::SkipEmpty()))
        parameters.push_back(model.parameters.at(std::stoull(std::string(place))).tensor);
      optimizer.add_param_group(parameters);
    }
  };
  return {save, load};
}

std::vector<models::NamedTensor> Save(const KeptState& kept, int rank) {
  std::vector<models::NamedTensor> tensors;
  for (const auto& [name, keeper] : kept) {
    if (rank > 0 && !keeper.is_sharded) continue;
    const auto bytes = std::make_shared<std::string>(keeper.save());
    tensors.push_back(
        {StoredName(name, rank), at::from_blob(bytes->data(), {std::ssize(*bytes)}, [bytes](void*) {}, at::kByte)});
    if (keeper.tensors_to_save)
      std::ranges::move(WithPrefix(StoredName(name, rank) + "/", keeper.tensors_to_save()),
                        std::back_inserter(tensors));
  }
  return tensors;
}

absl::Status Load(const CheckpointReader& checkpoint, const KeptState& kept) {
  for (const auto& [name, keeper] : kept) {
    if (!checkpoint.Has(StoredName(name, 0)) && name.starts_with('.')) continue;
    if (!checkpoint.Has(StoredName(name, 0))) return Invalid("can't resume: the checkpoint has no '", name, "'.");
    const absl::Status loaded = models::CatchTorchErrors([&] {
      if (keeper.clear) keeper.clear();
      for (int rank = 0; checkpoint.Has(StoredName(name, rank)); ++rank) {
        const std::string stored = StoredName(name, rank);
        ASSIGN_OR_RETURN(const std::string bytes, checkpoint.ReadBytes(stored));
        if (keeper.tensors_to_load)
          RETURN_IF_ERROR(checkpoint.Fill(stored + "/", WithPrefix(stored + "/", keeper.tensors_to_load(bytes))));
        keeper.load(bytes);
      }
      return absl::OkStatus();
    });
    RETURN_IF_ERROR(Prefixed(loaded, "can't restore '", name, "' from the checkpoint: "));
  }
  return absl::OkStatus();
}

absl::Status Broadcast(const KeptState& kept, comm::Job& job) {
  if (job.joining()) return absl::OkStatus();  // It gets the state when it is admitted.
  ASSIGN_OR_RETURN(const std::string bytes,
                   job.BroadcastState(job.rank() == 0 ? models::SerializeWeights(Save(kept)) : ""));
  return Load(CheckpointReader({.tensors = Parsed(bytes)}), kept);
}

}  // namespace lockstep::trainers
