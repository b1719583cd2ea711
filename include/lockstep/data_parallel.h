#ifndef LOCKSTEP_DATA_PARALLEL_H_
#define LOCKSTEP_DATA_PARALLEL_H_

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <memory>
#include <stdexcept>
#include <string>
#include <vector>

#include "lockstep/defaults.h"
#include "lockstep/error.h"

namespace torch::nn {
class Module;
}
namespace torch::optim {
class Optimizer;
}

namespace lockstep {

// These mean what the settings of the same names mean to `lockstep train`.
struct DataParallelOptions {
  std::string comm = defaults::kComm;  // Or a plugin's name or path. LOCKSTEP_COMM, if set, settles "auto".
  std::string device = "cpu";          // With "cuda", the module is moved to this rank's GPU.
  std::string strategy = defaults::kStrategy;
  std::string reduction = defaults::kReduction;
  std::string compression = defaults::kCompression;
  double bucket_mb = defaults::kBucketMb;
  double fusion_threshold_mb = defaults::kFusionThresholdMb;
  double cycle_time_ms = defaults::kCycleTimeMs;
  std::string interface;
  double timeout = defaults::kTimeout;
};

// Makes a training loop data-parallel, one replica a process:
//
//   lockstep::DataParallel parallel(*model);
//   for (const at::Tensor& rows : parallel.Shard(count, epoch).split(32)) {
//     parallel.Backward(Loss(model, rows));  // In place of loss.backward().
//     optimizer.step();
//   }
//   parallel.Finish();
//
// Start the program with `lockstep launch`, torchrun, mpirun or srun; by itself it is one rank. All ranks make the
// same calls in the same order, from one thread. Ranks that don't, as when one has fewer batches, get an Error that
// names them.
class DataParallel {
 public:
  // Blocks until all ranks have come, then gives them rank 0's parameters and buffers. `module` must outlive this, and
  // keep its parameters and their device and types; one that is frozen now must stay so. A process has one at a time.
  explicit DataParallel(torch::nn::Module& module, const DataParallelOptions& options = {});
  DataParallel(const DataParallel&) = delete;
  DataParallel& operator=(const DataParallel&) = delete;
  // Without Finish, it finishes itself. A failure then ends the process with its message and status 1, unless an
  // exception is being handled.
  ~DataParallel();

  int rank() const;
  int size() const;
  at::Device device() const;

  // This rank's indices into `count` samples, as PyTorch's DistributedSampler gives them for seed + epoch = `seed`.
  at::Tensor Shard(int64_t count, uint64_t seed) const;

  // Sets each parameter's gradient to the mean over ranks, replacing the last one: there is no need to zero it. A rank
  // that did not use a parameter adds zeros; if none did, the gradient is left undefined. Now and then it compares
  // the ranks' parameters, and throws if they differ.
  void Backward(const at::Tensor& loss);
  // Adds to the gradients that the next Backward sends, as backward() does under PyTorch's no_sync.
  void Accumulate(const at::Tensor& loss);

  // The mean of `value` over ranks, added in rank order.
  double Mean(double value);
  // Gives all ranks rank 0's parameters and buffers, as after loading weights there.
  void BroadcastModule();
  // The same, and the state of rank 0's optimizer, as after loading a checkpoint there.
  void BroadcastState(torch::optim::Optimizer& optimizer);

  // Waits for all ranks to get here, and leaves the job. The module is then a plain one again.
  void Finish();

 private:
  class State;
  std::unique_ptr<State> state_;
};

}  // namespace lockstep

#endif  // LOCKSTEP_DATA_PARALLEL_H_
