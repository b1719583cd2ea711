#include "trainers/library/kept_state.h"

#include <ATen/ops/from_blob.h>
#include <torch/optim/schedulers/lr_scheduler.h>

#include <algorithm>

#include "base/status.h"
#include "models/io/weights.h"
#include "models/torch_errors.h"
#include "trainers/checkpoint/state.h"
#include "trainers/library/optimizer_state.h"

namespace lockstep::trainers {
namespace {

constexpr char kPrefix[] = "state/";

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
            const absl::Status restored = RestoreTensors({.tensors = Parsed(bytes)}, TensorsOf(module).State());
            TORCH_CHECK(restored.ok(), restored.message());
          }};
}

Keeper KeeperOf(torch::optim::Optimizer& optimizer, const std::string& name, Client& client) {
  return {[&optimizer] { return SaveOptimizer(optimizer); },
          [&optimizer](const std::string& bytes) {
            TORCH_CHECK(!bytes.empty(), "its `save` wrote nothing, so its state and learning rate are lost.\n",
                        "Give it `save` and `load`, and start a new run.");
            LoadOptimizer(bytes, optimizer);
          },
          [&optimizer, name, &client]() -> absl::StatusOr<Facts> {
            RETURN_IF_ERROR(CheckParametersAreOf(client.model(), name, optimizer));
            RETURN_IF_ERROR(BroadcastOptimizer(optimizer, client.job()));
            return DescribeOptimizer(name, optimizer);
          }};
}

Keeper KeeperOf(torch::optim::LRScheduler& scheduler) {
  // The count is all its state, and it shows that only to derived classes.
  struct Derived : torch::optim::LRScheduler {
    using LRScheduler::step_count_;
  };
  return NumberKeeper(scheduler.*&Derived::step_count_);
}

std::vector<models::NamedTensor> Save(const KeptState& kept) {
  std::vector<models::NamedTensor> tensors;
  for (const auto& [name, keeper] : kept) {
    const auto bytes = std::make_shared<std::string>(keeper.save());
    tensors.push_back(
        {kPrefix + name, at::from_blob(bytes->data(), {std::ssize(*bytes)}, [bytes](void*) {}, at::kByte)});
    if (keeper.tensors_to_save)
      std::ranges::move(WithPrefix(kPrefix + name + "/", keeper.tensors_to_save()), std::back_inserter(tensors));
  }
  return tensors;
}

absl::Status Load(const Checkpoint& checkpoint, const KeptState& kept) {
  for (const auto& [name, keeper] : kept) {
    const auto stored = std::ranges::find(checkpoint.tensors, kPrefix + name, &models::StoredTensor::name);
    if (stored == checkpoint.tensors.end()) return Invalid("can't resume: the checkpoint has no '", name, "'.");
    const absl::Status loaded = models::CatchTorchErrors([&] {
      const std::string bytes(stored->bytes);
      if (keeper.tensors_to_load)
        RETURN_IF_ERROR(RestoreTensors(checkpoint, WithPrefix(stored->name + "/", keeper.tensors_to_load(bytes))));
      keeper.load(bytes);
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
  return Load({.tensors = Parsed(bytes)}, kept);
}

}  // namespace lockstep::trainers
