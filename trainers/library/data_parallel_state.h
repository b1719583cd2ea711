#ifndef TRAINERS_LIBRARY_DATA_PARALLEL_STATE_H_
#define TRAINERS_LIBRARY_DATA_PARALLEL_STATE_H_

#include <vector>

#include "absl/status/status.h"
#include "comm/job.h"
#include "lockstep/model.h"
#include "trainers/replica_buffers.h"
#include "trainers/sync/collectives.h"
#include "trainers/sync/flat_layout.h"

namespace torch::optim {
class Optimizer;
}

// Keeps a user's module and optimizer alike on all ranks, which all make each call. The tensors stay the user's own, so
// that torch::save and torch::load work on them.
namespace lockstep::trainers {

// Sends rank 0's buffers in one message, whatever their number and types.
class BufferBroadcast {
 public:
  BufferBroadcast(std::vector<models::NamedTensor> buffers, at::Device device);

  absl::Status Run(Collectives& collectives);

 private:
  std::vector<models::NamedTensor> buffers_;
  ReplicaBuffers message_;
};

// Fails, naming a rank and a parameter, if that differs from rank 0's by more than rounding on unlike devices explains.
absl::Status CheckSameParameters(const FlatLayout& layout, Collectives& collectives);

// Also moves each parameter's state to that parameter's device.
absl::Status BroadcastOptimizer(torch::optim::Optimizer& optimizer, comm::Job& job);

}  // namespace lockstep::trainers

#endif  // TRAINERS_LIBRARY_DATA_PARALLEL_STATE_H_
