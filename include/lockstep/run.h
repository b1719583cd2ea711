#ifndef LOCKSTEP_RUN_H_
#define LOCKSTEP_RUN_H_

#include <ATen/core/Tensor.h>

#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <utility>

#include "lockstep/defaults.h"
#include "lockstep/error.h"

namespace torch::nn {
class Module;
}
namespace torch::optim {
class LRScheduler;
class Optimizer;
}  // namespace torch::optim

namespace lockstep {

// Those without a comment mean what the settings of the same names mean to `lockstep train`.
struct RunOptions {
  size_t struct_size = sizeof(RunOptions);  // Lets later releases append fields. Leave it as it is.
  int64_t replicas = 1;
  int64_t seed = 0;                    // Of the order and of all that a step draws. Seed the first weights yourself.
  std::string out = {};                // The run folder. Without one, each start makes a new folder below `runs`.
  std::string name = {};               // In reports. Without one, the program's.
  std::string comm = defaults::kComm;  // LOCKSTEP_COMM, if set, settles "auto".
  std::string device = "cpu";  // With "cuda", or "auto" where there is a GPU, the module is moved to this rank's.
  std::string strategy = defaults::kStrategy;
  std::string reduction = defaults::kReduction;
  std::string compression = defaults::kCompression;
  int64_t threads = defaults::kThreads;
  bool deterministic = defaults::kDeterministic;
  int64_t checkpoint_every = 0;
  int64_t keep_checkpoints = defaults::kKeepCheckpoints;
  double bucket_mb = defaults::kBucketMb;
  double fusion_threshold_mb = defaults::kFusionThresholdMb;
  double cycle_time_ms = defaults::kCycleTimeMs;
  std::string interface = {};
  double timeout = defaults::kTimeout;
  bool quiet = false;  // Prints no progress.
  // Whatever else defines the experiment. `diff` shows these, and a run doesn't go on with other values.
  std::map<std::string, std::string> settings = {};
  double audit = 0;
  // With "optimizer", each process keeps only its share of the optimizers' state, and with "parameters" also of the
  // weights and gradients. Neither changes a bit. Call Run::Update in place of an optimizer's step().
  std::string shard = "none";
};

struct StepOptions {
  size_t struct_size = sizeof(StepOptions);   // As above.
  int64_t batch_size = defaults::kBatchSize;  // Of one replica.
  int64_t epochs = 1;
  int64_t steps_per_epoch = 0;
  bool reshuffle = defaults::kReshuffle;
  int64_t max_steps = 0;  // Ends the run, if its epochs last that long.
};

using Figures = std::map<std::string, double>;

namespace internal {

class RunState;

// The iterator of a range that is read once.
template <typename Range>
class Cursor {
 public:
  explicit Cursor(Range* range) : range_(range) {}
  decltype(auto) operator*() const { return range_->Current(); }
  Cursor& operator++() {
    if (!range_->Next()) range_ = nullptr;
    return *this;
  }
  bool operator!=(const Cursor& other) const { return range_ != other.range_; }

 private:
  Range* range_;  // Null at the end.
};

}  // namespace internal

// One step of a Run. A loop over it takes this process's replicas in turn, and gives the row numbers of each one's
// batch as an int64 tensor on the CPU. In its body the module has that replica's buffers and random state. When it
// ends, the parameters have the gradients of the mean loss. It may be run again, and then draws new random numbers,
// unless the run has an LBFGS optimizer. An audit and the run's test of itself add replicas to the loop that don't
// count, and it starts over when an elastic run loses a worker.
class Step {
 public:
  internal::Cursor<Step> begin();
  internal::Cursor<Step> end() { return internal::Cursor<Step>(nullptr); }

  int64_t index() const;  // From 0, through all epochs.
  int64_t epoch() const;  // From 0.
  bool ends_epoch() const;
  int64_t replica() const;  // The current one among all, inside the loop over replicas.
  // The mean loss over all replicas, after the loop over them. All ranks must ask.
  double Loss() const;

 private:
  friend class StepRange;
  friend class internal::Cursor<Step>;
  explicit Step(internal::RunState& run) : run_(&run) {}
  const at::Tensor& Current() const;
  bool Next();

  internal::RunState* run_;
};

class StepRange {
 public:
  internal::Cursor<StepRange> begin() { return ++internal::Cursor<StepRange>(this); }
  internal::Cursor<StepRange> end() { return internal::Cursor<StepRange>(nullptr); }

 private:
  friend class Run;
  friend class internal::Cursor<StepRange>;
  explicit StepRange(internal::RunState& run) : step_(run) {}
  Step& Current() { return step_; }
  bool Next();

  Step step_;
};

// Trains any module to the same bits on any number of processes up to `replicas`, and keeps a run folder:
//
//   lockstep::Run run(net, optimizer, {.replicas = 4, .seed = 0, .out = "runs/mine"});
//   for (lockstep::Step& step : run.Steps(count, {.batch_size = 32, .epochs = 10})) {
//     for (const at::Tensor& rows : step) run.Backward(Loss(net, rows));
//     optimizer.step();
//   }
//   run.Finish();
//
// Start the program with `lockstep launch`, torchrun, mpirun or srun, or by itself. All ranks make the same calls in
// the same order, from one thread. Any call may throw Error.
class Run {
 public:
  // Blocks until all ranks have come, gives them rank 0's parameters and buffers, and sets LibTorch's thread count.
  // Both arguments must outlive this. The module must keep its parameters and update its buffers in place. A process
  // has one Run or DataParallel at a time.
  Run(torch::nn::Module& module, torch::optim::Optimizer& optimizer, const RunOptions& options = {});
  // For a shared_ptr or a module holder, such as torch::nn::Sequential.
  template <typename Pointer, typename = decltype(std::declval<Pointer&>()->named_parameters())>
  Run(Pointer& module, torch::optim::Optimizer& optimizer, const RunOptions& options = {})
      : Run(static_cast<torch::nn::Module&>(*module), optimizer, options) {}
  Run(const Run&) = delete;
  Run& operator=(const Run&) = delete;
  // Without Finish, it finishes a run whose steps are all done, and leaves any other unfinished. A failure then ends
  // the process with its message, unless an exception is being handled.
  ~Run();

  // In an elastic run these change as workers come and go, but rank 0 stays.
  int rank() const;
  int size() const;
  at::Device device() const;

  // Adds something to the checkpoints, which hold the module and its optimizer anyway. Call these before Steps, which
  // restores all ranks from what rank 0 saved. What they refer to must outlive the steps.
  void Keep(const std::string& name, int64_t& value);
  void Keep(const std::string& name, double& value);
  void Keep(const std::string& name, at::Tensor& value);
  void Keep(const std::string& name, torch::nn::Module& module);
  void Keep(const std::string& name, torch::optim::Optimizer& optimizer);
  void Keep(const std::string& name, torch::optim::LRScheduler& scheduler);
  void Keep(const std::string& name, std::function<std::string()> save, std::function<void(const std::string&)> load);

  // The steps over `count` samples that are left after the last checkpoint in `out`, in the order of PyTorch's
  // DistributedSampler. Call it once. All ranks may leave the loop early, at the same step. Until it ends, SIGTERM,
  // SIGINT, SIGUSR1 and SIGUSR2 write a checkpoint and are then raised again; if the program survives that, it gets an
  // Error.
  StepRange Steps(int64_t count, const StepOptions& options = {});

  // In place of zero_grad() and loss.backward(), once for each replica. The step's loss is the mean of all that its
  // replicas give, each by its weight, such as the tokens it is a mean of. Without one, that is the number of rows.
  void Backward(const at::Tensor& loss);
  void Backward(const at::Tensor& loss, double weight);
  // The same for each part of a replica's batch but the last, where the whole is too large for memory.
  void Accumulate(const at::Tensor& loss, double weight);

  // Takes the optimizer's step. In a sharded run, it has each process update only its own parameters.
  void Update(torch::optim::Optimizer& optimizer);

  // Logs a figure with the current step: the mean over the replicas that give one, or outside of them rank 0's value.
  // An epoch's last step gives the epoch its figures, and reports read "test_loss" and "test_accuracy" there.
  void Log(const std::string& name, double value);
  // Has one rank call `test` for each batch of `count` samples, with replica 0's buffers, in eval mode and without
  // gradients. `test` returns its batch's means. They are averaged by the rows, or by the figure "weight" if there is
  // one, and then logged and returned on all ranks.
  Figures Evaluate(int64_t count, int64_t batch_size, const std::function<Figures(const at::Tensor& rows)>& test);
  // The same for a function that returns a row for each sample. All ranks get all rows, in order and on the CPU.
  at::Tensor Predict(int64_t count, int64_t batch_size,
                     const std::function<at::Tensor(const at::Tensor& rows)>& predict);

  // Writes the final weights and leaves the job. The module is then a plain one again, with replica 0's buffers.
  void Finish();

 private:
  std::unique_ptr<internal::RunState> state_;
};

}  // namespace lockstep

#endif  // LOCKSTEP_RUN_H_
