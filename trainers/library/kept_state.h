#ifndef TRAINERS_LIBRARY_KEPT_STATE_H_
#define TRAINERS_LIBRARY_KEPT_STATE_H_

#include <ATen/core/Tensor.h>

#include <functional>
#include <map>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "lockstep/model.h"
#include "trainers/checkpoint/checkpoint.h"

namespace torch::nn {
class Module;
}
namespace torch::optim {
class LRScheduler;
class Optimizer;
}  // namespace torch::optim

// What a program keeps in checkpoints besides its module. Each thing is a tensor of bytes there, named state/NAME.
namespace lockstep::trainers {

// Both may throw.
struct Keeper {
  std::function<std::string()> save;
  std::function<void(const std::string&)> load;
};

Keeper KeeperOf(int64_t& value);
Keeper KeeperOf(double& value);
// One that is undefined or has another shape is made anew, on the kind of device that it was on.
Keeper KeeperOf(at::Tensor& value, at::Device device);
Keeper KeeperOf(torch::nn::Module& module);
Keeper KeeperOf(torch::optim::Optimizer& optimizer);
Keeper KeeperOf(torch::optim::LRScheduler& scheduler);

using KeptState = std::map<std::string, Keeper>;

std::vector<models::NamedTensor> Save(const KeptState& kept);
absl::Status Load(const Checkpoint& checkpoint, const KeptState& kept);

}  // namespace lockstep::trainers

#endif  // TRAINERS_LIBRARY_KEPT_STATE_H_
