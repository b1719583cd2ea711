#ifndef TRAINERS_API_RUN_STATE_H_
#define TRAINERS_API_RUN_STATE_H_

#include <chrono>
#include <optional>
#include <set>
#include <string>

#include "absl/status/statusor.h"
#include "lockstep/run.h"
#include "models/io/weights.h"
#include "trainers/api/batch_rows.h"
#include "trainers/api/client.h"
#include "trainers/api/kept_state.h"
#include "trainers/api/program.h"
#include "trainers/api/replica_pass.h"
#include "trainers/record/tryout.h"
#include "trainers/session/session.h"

namespace lockstep::internal {

// Leads a program's own loop through the engine and the Session. Run and Step say what the calls mean. Those that
// return a Status go through Call.
class RunState : public trainers::Client {
 public:
  // Blocks until all ranks have come. It may run on another thread than Start and all that follows.
  // With an `environment`, the run is a job of its own beside the launcher's.
  RunState(Config config, Program program, const std::optional<comm::LaunchEnvironment>& environment = std::nullopt);
  ~RunState();

  absl::Status Start();
  absl::Status Keep(const std::string& name, trainers::Keeper keeper);
  absl::Status Begin(const Data& data, const StepOptions& options);
  bool NextStep();
  // As Loop::Settle.
  absl::Status Settle();
  // Gives all ranks the rows that `work` makes of each replica, without gradients and without a change to its buffers.
  // `work` gets the seed that the replica will have in the next pass.
  absl::StatusOr<std::vector<at::Tensor>> Gather(absl::FunctionRef<at::Tensor(int replica, uint64_t seed)> work);
  // For a program that leaves the loop early: gives the stop signals back, and raises one that has come.
  void ReleaseSignals();
  // With `repeats`, the pass has the random numbers of the one before.
  absl::Status BeginPass(bool repeats);
  bool NextReplica();
  // Gives the current replica its random state again.
  void ReseedReplica();
  absl::Status Backward(const at::Tensor& loss, std::optional<trainers::LazyNumber> weight, bool last_batch);
  absl::StatusOr<double> StepLoss();
  // As Engine::BeginUpdate.
  absl::Status BeginUpdate(std::vector<at::Tensor> parameters);
  absl::Status Log(const std::string& name, trainers::LazyNumber value);
  void Disclaim(const std::string& why) { session_.Disclaim(why); }
  absl::StatusOr<Figures> Evaluate(int64_t count, int64_t batch_size,
                                   const std::function<Figures(const at::Tensor&)>& test,
                                   const std::function<bool()>& needs_all = {});
  // Gives all ranks what `work` makes of each batch of `count` samples, in eval mode and with replica 0's buffers.
  // `needs_all` is as in BatchResults::Share.
  absl::StatusOr<std::vector<std::string>> MapBatches(int64_t count, int64_t batch_size,
                                                      absl::FunctionRef<std::string(const at::Tensor&)> work,
                                                      const std::function<bool()>& needs_all = {});
  // As Loop::Persist, but also before the first step.
  absl::Status Persist(absl::FunctionRef<absl::Status()> work);
  // Leaves the job. After a replay or a tryout it ends the process, so that the program does nothing more on account of
  // the run.
  void Finish();

  // Whether every pass after a step's first repeats its random numbers, for a program that can't say which do.
  bool searches_lines = false;
  std::set<const void*> sharded_optimizers;

  trainers::Position position() const { return position_; }
  int64_t steps_per_epoch() const { return batch_rows_->plan().steps(); }
  const at::Tensor& rows() const { return rows_; }
  int64_t replica() const;
  bool turn_counts() const { return pass_ && pass_->counts(); }
  trainers::Loop& loop() { return session_.loop(); }
  // Of any step's batch, for reading data ahead.
  at::Tensor RowsOf(trainers::Position position, int64_t replica);
  uint64_t DataSeedOf(trainers::Position position, int64_t replica);

 private:
  enum class Stage { kNew, kRestored, kInStep, kSettled, kDone };
  using Rehearsal = trainers::Session::Rehearsal;

  Rehearsal rehearsal() const { return session_.rehearsal(); }
  absl::Status CheckPlacement();
  absl::Status Restore(const Data& data);
  void CheckEarlyAllocations();
  void CheckIsSeeded();
  absl::Status EndLastStep();
  absl::Status EndPass();
  int64_t TryoutSteps() const;
  bool TryoutIsOver();
  // Copies an unread number as a double, or reads it now if it is on another device.
  trainers::LazyNumber Snapshot(const trainers::LazyNumber& number);
  absl::Status Conclude();
  absl::Status Abandon();
  absl::Status CheckKept() const;
  models::WeightStream WeightsFile() const;
  absl::Status AdvanceLoop();
  void StopOnSignal();
  absl::Status CheckNotInPass() const;
  absl::Status AgreeOnThaws();
  absl::Status ShareWrittenBuffers();
  absl::Status ShareBuffers();
  // What is drawn outside any replica must not depend on how many this process has. `use` tells such draws apart.
  void Reseed(int64_t use);

  const std::chrono::system_clock::time_point started_ = std::chrono::system_clock::now();
  const Program program_;
  const std::optional<trainers::Tryout> tryout_ = trainers::Tryout::FromVariables();
  trainers::KeptState kept_;
  Figures figures_;  // Logged outside any step.

  Stage stage_ = Stage::kNew;
  bool led_by_framework_ = false;
  std::optional<trainers::BatchRows> batch_rows_;
  trainers::Session session_{group()};
  trainers::Position position_;
  std::optional<trainers::GradientTrap> trap_;
  std::optional<trainers::CollectiveWatch> watch_;  // During the first pass that counts.
  bool had_a_pass_ = false;
  std::optional<trainers::ReplicaPass> pass_;
  at::Tensor rows_;  // These two outlast a failure.
  int64_t replica_ = 0;
  bool has_gradients_ = false;  // Whether the current step has had a whole pass.
  trainers::LazyNumber learning_rate_;
  int64_t failed_allocations_ = 0;  // Before the kernels were made deterministic.
  std::vector<int64_t> buffer_versions_;
  std::vector<std::string_view> agreed_thaws_;
};

}  // namespace lockstep::internal

#endif  // TRAINERS_API_RUN_STATE_H_
