#ifndef LOCKSTEP_MODEL_H_
#define LOCKSTEP_MODEL_H_

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <vector>

namespace lockstep::models {

struct NamedTensor {
  std::string name;
  at::Tensor tensor;
};

// Stacks each replica's `value` along a new first dimension, in replica order. Throws if it can't.
using ReplicaGather = std::function<at::Tensor(const at::Tensor& value)>;

// What a model is built for: the data's shape, and the settings that concern models.
struct ModelOptions {
  int64_t channels = 1;
  int64_t height = 28;
  int64_t width = 28;
  int64_t classes = 10;
  int64_t hidden = 128;
  bool cifar_stem = false;
  double dropout = 0;
  ReplicaGather sync_batchnorm;  // Empty unless BatchNorm is to be synchronized.
};

// All that a trainer sees of a classifier. The tensors are the module's own, so it must update its buffers in place.
struct Model {
  std::vector<NamedTensor> parameters;
  std::vector<NamedTensor> buffers;
  std::function<at::Tensor(const at::Tensor& images)> forward;
  std::function<void(bool training)> set_training;
  // Whether it takes channels-last images. Off by default, as `view` fails on them.
  bool channels_last = false;

  // Wraps any torch::nn::Module that has a `forward(Tensor)`.
  template <typename Module>
  static Model From(const std::shared_ptr<Module>& module, bool channels_last = false) {
    Model model;
    for (const auto& item : module->named_parameters()) model.parameters.push_back({item.key(), item.value()});
    for (const auto& item : module->named_buffers()) {
      if (item.value().defined()) model.buffers.push_back({item.key(), item.value()});
    }
    model.forward = [module](const at::Tensor& images) { return module->forward(images); };
    model.set_training = [module](bool training) { module->train(training); };
    model.channels_last = channels_last;
    return model;
  }

  std::vector<NamedTensor> State() const {
    std::vector<NamedTensor> state = parameters;
    state.insert(state.end(), buffers.begin(), buffers.end());
    return state;
  }
};

}  // namespace lockstep::models

#endif  // LOCKSTEP_MODEL_H_
