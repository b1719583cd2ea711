#ifndef TRAINERS_LIBRARY_RUN_STATE_H_
#define TRAINERS_LIBRARY_RUN_STATE_H_

#include <chrono>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "base/stop_signals.h"
#include "lockstep/run.h"
#include "models/io/weights.h"
#include "trainers/library/client.h"
#include "trainers/library/kept_state.h"
#include "trainers/library/replica_pass.h"
#include "trainers/loop.h"
#include "trainers/record/journal.h"

namespace lockstep::internal {

// What a run needs of a program, in C++ or in Python. The functions may throw.
struct Program {
  std::string name;
  std::string out;
  bool quiet = false;
  trainers::Facts settings;
  trainers::ModulePlacer place;
  std::function<trainers::LazyNumber()> learning_rate;
  // What the weights file holds. If this is empty, the parameters and buffers.
  std::function<std::vector<models::NamedTensor>()> weights;
  // Puts the module in eval mode, and returns what undoes that. May be empty.
  std::function<std::function<void()>()> enter_eval_mode;
};

// Leads a program's own loop through the engine and the Loop. Run and Step say what the calls mean. Those that return a
// Status go through Call.
class RunState : public trainers::Client {
 public:
  // Blocks until all ranks have come. It may run on another thread than Start and all that follows.
  RunState(Config config, Program program);
  ~RunState();

  absl::Status Start();
  absl::Status Keep(const std::string& name, trainers::Keeper keeper);
  absl::Status Begin(int64_t count, const StepOptions& options);
  bool NextStep();
  // For a program that leaves the loop early: gives the stop signals back, and raises one that has come.
  void ReleaseSignals();
  absl::Status BeginPass();
  bool NextReplica();
  // Gives the current replica its random state again.
  void ReseedReplica();
  absl::Status Backward(const at::Tensor& loss, std::optional<trainers::LazyNumber> weight, bool last_batch);
  absl::StatusOr<double> StepLoss();
  absl::Status Log(const std::string& name, trainers::LazyNumber value);
  // As Loop::Disclaim. Before the steps there is no promise to take back.
  void Disclaim(const std::string& why) {
    if (loop_) loop_->Disclaim(why);
  }
  absl::StatusOr<Figures> Evaluate(int64_t count, int64_t batch_size,
                                   const std::function<Figures(const at::Tensor&)>& test);
  // As Loop::Persist, at any stage.
  absl::Status Persist(absl::FunctionRef<absl::Status()> work);
  // Leaves the job. After a replay it ends the process, so that the program does nothing more on account of the run.
  void Finish();

  trainers::Position position() const { return position_; }
  int64_t steps_per_epoch() const { return plan_.steps(); }
  const at::Tensor& rows() const { return rows_; }
  int64_t replica() const;
  // Of any step's batch, for reading data ahead.
  at::Tensor RowsOf(trainers::Position position, int64_t replica);
  uint64_t DataSeedOf(trainers::Position position, int64_t replica);

 private:
  enum class Stage { kNew, kRestored, kInStep, kDone };

  absl::Status DescribeSettings(int64_t count);
  absl::Status Restore();
  void CheckEarlyAllocations();
  // Copies an unread number as a double, or reads it now if it is on another device.
  trainers::LazyNumber Snapshot(const trainers::LazyNumber& number);
  absl::Status Conclude();
  models::StoredCopies WeightsFile() const;
  at::Tensor RowsOf(trainers::Position position);  // With a column for each replica.
  absl::Status AdvanceLoop();
  void StopOnSignal();
  absl::Status CheckNotInPass() const;
  absl::Status ShareWrittenBuffers();
  absl::Status ShareBuffers();
  // What is drawn outside any replica must not depend on how many this process has. `use` tells such draws apart.
  void Reseed(int64_t use);

  const std::chrono::steady_clock::time_point started_ = std::chrono::steady_clock::now();
  const Program program_;
  trainers::KeptState kept_;
  trainers::Summary summary_;
  Figures figures_;                             // Logged outside any step.
  std::unique_ptr<trainers::Journal> journal_;  // Rank 0's.
  std::optional<StopSignals> signals_;

  Stage stage_ = Stage::kNew;
  int64_t count_ = 0;
  trainers::EpochPlan plan_;
  std::optional<trainers::Loop> loop_;
  trainers::Position position_;
  std::map<int64_t, at::Tensor> orders_;  // By epoch, from the current one on.
  std::optional<trainers::ReplicaPass> pass_;
  at::Tensor rows_;  // These two outlast a failure.
  int64_t replica_ = 0;
  bool has_gradients_ = false;  // Whether the current step has had a whole pass.
  trainers::LazyNumber learning_rate_;
  int64_t failed_allocations_ = 0;  // Before the kernels were made deterministic.
  std::vector<int64_t> buffer_versions_;
};

}  // namespace lockstep::internal

#endif  // TRAINERS_LIBRARY_RUN_STATE_H_
