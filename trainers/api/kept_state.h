#ifndef TRAINERS_API_KEPT_STATE_H_
#define TRAINERS_API_KEPT_STATE_H_

#include <ATen/core/Tensor.h>

#include <functional>
#include <map>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "lockstep/model.h"
#include "trainers/api/client.h"
#include "trainers/checkpoint/reader.h"

namespace torch::nn {
class Module;
}
namespace torch::optim {
class LRScheduler;
class Optimizer;
}  // namespace torch::optim

// What a program keeps in checkpoints besides its module. Each thing is a tensor of bytes there, named state/NAME, and
// perhaps more tensors, named state/NAME/KEY. Names that start with a dot are of what Lockstep keeps unasked, which a
// checkpoint may lack. Of a sharded thing that is rank 0's piece, and the others are under "state of rank R/".
namespace lockstep::trainers {

// All may throw, and all but the first two may be empty.
struct Keeper {
  std::function<std::string()> save;
  std::function<void(const std::string&)> load;
  // Runs on all ranks before the steps, and returns what the run is to record among its settings.
  std::function<absl::StatusOr<Facts>()> start;
  // Tensors that are stored as they are, which spares a copy: those that go with the bytes just saved, and those to
  // fill before the given bytes are loaded.
  std::function<std::vector<models::NamedTensor>()> tensors_to_save;
  std::function<std::vector<models::NamedTensor>(const std::string&)> tensors_to_load;
  // An optimizer has this, as a checkpoint may hold it in pieces. It comes first, and each load then adds a piece.
  std::function<void()> clear;
  // Whether each rank has a piece of it.
  bool is_sharded = false;
  // Runs after each step.
  std::function<absl::Status()> check;
};

Keeper KeeperOf(int64_t& value);
Keeper KeeperOf(double& value);
// One that is undefined or has another shape is made anew, on the kind of device that it was on.
Keeper KeeperOf(at::Tensor& value, at::Device device);
Keeper KeeperOf(torch::nn::Module& module);
// At the start, all ranks get rank 0's state.
Keeper KeeperOf(torch::optim::Optimizer& optimizer, const std::string& name, Client& client);
Keeper KeeperOf(torch::optim::LRScheduler& scheduler);
// Which parameters are frozen, which parts are in eval mode, and which groups the program has added to an optimizer.
Keeper FrozenParametersKeeper(const models::Model& model);
Keeper ModesKeeper(torch::nn::Module& module);
Keeper GroupsKeeper(torch::optim::Optimizer& optimizer, const models::Model& model);

// What Lockstep keeps unasked comes first, as it prepares the rest.
struct UnaskedFirst {
  bool operator()(const std::string& a, const std::string& b) const {
    return std::pair(!a.starts_with('.'), std::string_view(a)) < std::pair(!b.starts_with('.'), std::string_view(b));
  }
};
using KeptState = std::map<std::string, Keeper, UnaskedFirst>;

// What that rank stores.
std::vector<models::NamedTensor> Save(const KeptState& kept, int rank = 0);
absl::Status Load(const CheckpointReader& checkpoint, const KeptState& kept);
// Loads rank 0's state on all ranks.
absl::Status Broadcast(const KeptState& kept, comm::Job& job);

}  // namespace lockstep::trainers

#endif  // TRAINERS_API_KEPT_STATE_H_
