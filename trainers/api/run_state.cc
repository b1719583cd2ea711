#include "trainers/api/run_state.h"

#include <ATen/core/grad_mode.h>
#include <malloc.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>

#include "absl/cleanup/cleanup.h"
#include "base/status.h"
#include "base/text.h"
#include "models/io/weights.h"
#include "trainers/api/evaluation.h"
#include "trainers/api/gather.h"
#include "trainers/api/program_folder.h"
#include "trainers/device/setup.h"
#include "trainers/settings/settings.h"

namespace lockstep::internal {
namespace {

// Uses of random numbers outside any replica. An evaluation's batches count on from the last.
enum : int64_t { kBeforePass, kAfterPass, kAfterEvaluation, kInEvaluation };

// Saving copies some tensors, and those copies should not come on top of what the steps have left in the heap.
void ReturnFreedMemory() { malloc_trim(0); }

}  // namespace

RunState::RunState(Config config, Program program, const std::optional<comm::LaunchEnvironment>& environment)
    : Client("Run", std::move(config), environment ? environment : trainers::DetectLauncherOrThrow(),
             environment.has_value()),
      program_(std::move(program)) {
  on_failure = [this](const absl::Status& error) {
    session_.Fail(error);
    pass_.reset();
  };
}

RunState::~RunState() {
  Close([this] { return stage_ == Stage::kDone ? Conclude() : Abandon(); });
}

absl::Status RunState::Abandon() {
  RETURN_IF_ERROR(session_.Abandon());
  return pass_ ? absl::OkStatus() : engine().Unshard();
}

absl::Status RunState::CheckPlacement() {
  const int64_t replicas = config().replicas;
  if (tryout_ && job().rank() == 0)
    RETURN_IF_ERROR(tryout_->TellProcesses(config().sync_batchnorm ? replicas : 1, replicas));
  if (job().size() > config().replicas && !job().joining()) {
    return job().Agree(Invalid(job().size(), " processes are more than the run's ",
                               Counted(config().replicas, "replica"),
                               ", and each process needs one.\nUse fewer processes, or raise the option `replicas`, "
                               "which changes the result."));
  }
  if (!config().sync_batchnorm || job().size() == replicas) return absl::OkStatus();
  return job().Agree(Invalid("nn.SyncBatchNorm needs a process for each replica, and the run has ", job().size(),
                             " for its ", replicas, ".\nStart ", replicas, " processes, or use plain BatchNorm."));
}

void RunState::CheckIsSeeded() {
  if (!HasDrawnUnseeded()) return;
  Disclaim(
      "The program drew random numbers, such as the first weights, before anything seeded them, so each start has "
      "others. Call torch's manual_seed before you build the model.");
}

absl::Status RunState::Start() {
  RETURN_IF_ERROR(CheckPlacement());
  CheckIsSeeded();
  trainers::PutLargeTensorsOnHugePages();
  ASSIGN_OR_RETURN(const trainers::Sharding sharding, trainers::ParseSharding(program_.shard));
  if (sharding == trainers::Sharding::kParameters && config().reduction != "ordered")
    return Invalid("shard=\"parameters\" needs the ordered reduction.\nLeave the option `reduction` out.");
  // Borrowed weights come and go between tensors that stay, and would leave gaps in the heap.
  if (sharding == trainers::Sharding::kParameters) mallopt(M_MMAP_THRESHOLD, 4 << 20);
  RETURN_IF_ERROR(
      Adopt(program_.place, {{"the option shard", program_.shard}}, {.users_module = true, .sharding = sharding}));
  trainers::PinArithmetic(config(), device());
  failed_allocations_ = trainers::FailedAllocations(device());
  trap_.emplace(model());
  kept_.emplace(".frozen", trainers::FrozenParametersKeeper(model()));
  buffer_versions_ = trainers::VersionsOf(model().buffers);
  return absl::OkStatus();
}

absl::Status RunState::Keep(const std::string& name, trainers::Keeper keeper) {
  if (stage_ != Stage::kNew) return Invalid("say what to keep before the loop over steps, which restores it.");
  if (name.empty() || trainers::StorableName(name) != name) return Invalid("what is kept needs a name in UTF-8.");
  if (kept_.emplace(name, std::move(keeper)).second) return absl::OkStatus();
  return Invalid("something is kept under the name '", name, "' already.");
}

absl::Status RunState::Begin(const Data& data, const StepOptions& options) {
  if (stage_ != Stage::kNew)
    return Invalid("a Run has one loop over steps.\nGive it all the epochs. A step's ends_epoch says where one ends.");
  config().reshuffle = options.reshuffle;
  trainers::SetOptions(config(), {{"batch_size", absl::StrCat(options.batch_size)},
                                  {"epochs", absl::StrCat(options.epochs)},
                                  {"max_steps", absl::StrCat(options.max_steps)},
                                  {"steps_per_epoch", absl::StrCat(options.steps_per_epoch)}});
  if (data.order != Data::Order::kStream) {
    RETURN_IF_ERROR(trainers::CheckSampleCount(data.count, trainers::BatchRows::kMostSamples));
  } else if (config().audit > 0) {
    return Invalid("an audit needs other processes' batches, which a stream can't give.\nUse `lockstep verify`.");
  }
  batch_rows_.emplace(config(), data.count, data.order != Data::Order::kLockstep);
  led_by_framework_ = data.restored.has_value();
  if (tryout_) config().checkpoint_every = tryout_->is_killed ? std::max<int64_t>(1, TryoutSteps() / 2) : 0;
  RETURN_IF_ERROR(Describe(program_, data, kept_, *this, session_.summary()));
  RETURN_IF_ERROR(engine().BroadcastModel());  // The program may have loaded weights since.
  CheckEarlyAllocations();
  if (program_.fills_module_late) CheckIsSeeded();
  return Restore(data);
}

// A search for the batch size may come between Start and Begin. LibTorch keeps the algorithms that cuDNN took in it.
void RunState::CheckEarlyAllocations() {
  const auto is_filter = [](const models::NamedTensor& parameter) { return parameter.tensor.dim() > 2; };
  if (trainers::FailedAllocations(device()) > failed_allocations_ &&
      std::ranges::any_of(model().parameters, is_filter)) {
    Disclaim(
        "The GPU ran out of memory before the first step, so cuDNN may have settled on other algorithms than it "
        "usually takes. Search for a batch size before you make the Run.");
  }
}

trainers::LazyNumber RunState::Snapshot(const trainers::LazyNumber& number) {
  if (!number.unread.defined() || number.unread.device() != device()) return {number.Read()};
  return {.unread = number.unread.detach().reshape({}).to(at::kDouble, /*non_blocking=*/false, /*copy=*/true)};
}

absl::Status RunState::Restore(const Data& data) {
  const std::filesystem::path out = tryout_ ? tryout_->run.string() : program_.out;
  RETURN_IF_ERROR(group().OnFirst([&] {
    session_.summary().program = program_.name;
    session_.summary().init_sha256 = models::DigestOf(WeightsFile());
    return trainers::FindProgramsOrigin(out, data.restored, session_.origin(), session_.summary());
  }));
  const decltype(trainers::LoopOptions::other_state) save = [this] {
    if (program_.before_saving) program_.before_saving();
    if (group().first() || engine().sharding() != trainers::Sharding::kNone) ReturnFreedMemory();
    return Save(kept_, job().rank());
  };
  RETURN_IF_ERROR(session_.Begin(
      config(), engine(),
      {.out = out,
       .quiet = program_.quiet,
       .restarted = job().environment().restarts > 0,
       .since = started_,
       .restored = data.restored},
      {.plan = batch_rows_->plan(),
       .other_state = led_by_framework_ ? nullptr : save,
       .learning_rate = [this](trainers::Position) { return learning_rate_.Read(); },
       .advice = "Lower the learning rate or clip the gradients. The last checkpoint is not affected.",
       .restore_other_state = [this](const auto& checkpoint) { return trainers::Load(checkpoint, kept_); },
       .tests_itself = true,
       .has_only_own_batches = data.order == Data::Order::kStream,
       .suspects = program_.suspects,
       .leaves_evidence = !led_by_framework_}));
  buffer_versions_ = trainers::VersionsOf(model().buffers);
  stage_ = Stage::kRestored;
  return absl::OkStatus();
}

models::WeightStream RunState::WeightsFile() const {
  ReturnFreedMemory();
  return models::ToWeightsFile(program_.weights ? program_.weights() : model().State());
}

at::Tensor RunState::RowsOf(trainers::Position position, int64_t replica) {
  return batch_rows_->Of(position).select(1, replica).contiguous();
}

uint64_t RunState::DataSeedOf(trainers::Position position, int64_t replica) {
  return engine().SeedOf(position, config().replicas + replica);
}

int64_t RunState::TryoutSteps() const { return std::min(tryout_->steps, LengthInSteps(config(), steps_per_epoch())); }

bool RunState::TryoutIsOver() {
  if (!tryout_ || stage_ != Stage::kInStep || rehearsal() != Rehearsal::kNone) return false;
  if (tryout_->is_killed && loop().steps_done() >= std::min(config().checkpoint_every + 1, TryoutSteps() - 1)) {
    Call([this] { return loop().AwaitCheckpoint(); });
    std::raise(SIGKILL);
  }
  return loop().steps_done() >= tryout_->steps;
}

bool RunState::NextStep() {
  if (rehearsal() == Rehearsal::kNextStep) StopOnSignal();
  Call([this] { return AdvanceLoop(); });
  if (TryoutIsOver()) Finish();
  if (stage_ == Stage::kInStep) return true;
  if (loop().signal() != 0 && !loop().settled()) StopOnSignal();
  if (loop().settled() || tryout_) Finish();
  // One that came after the ranks last asked each other finds all steps in a checkpoint.
  ReleaseSignals();
  return false;
}

absl::Status RunState::Settle() {
  RETURN_IF_ERROR(CheckNotInPass());
  if (stage_ != Stage::kInStep) return absl::OkStatus();
  stage_ = Stage::kSettled;
  return loop().Settle();
}

absl::StatusOr<std::vector<at::Tensor>> RunState::Gather(absl::FunctionRef<at::Tensor(int, uint64_t)> work) {
  if (stage_ != Stage::kInStep) return Invalid("this step is over, as the loop over steps has ended.");
  RETURN_IF_ERROR(CheckNotInPass());
  RETURN_IF_ERROR(ShareWrittenBuffers());
  trainers::Position next_pass = position_;
  if (has_gradients_) ++next_pass.draw;
  const at::NoGradGuard no_gradients;
  std::vector<at::Tensor> all;
  RETURN_IF_ERROR(Persist([&] {
    ASSIGN_OR_RETURN(all, trainers::GatherReplicas(engine(), job(), next_pass, work));
    return absl::OkStatus();
  }));
  buffer_versions_ = trainers::VersionsOf(model().buffers);
  Reseed(kAfterEvaluation);
  return all;
}

void RunState::ReleaseSignals() {
  if (rehearsal() == Rehearsal::kNextStep || !session_.TakeSignals()) return;
  if (StopSignals::Received() != 0) std::raise(StopSignals::Received());
}

absl::Status RunState::CheckKept() const {
  for (const auto& [name, keeper] : kept_) {
    if (keeper.check) RETURN_IF_ERROR(keeper.check());
  }
  return absl::OkStatus();
}

absl::Status RunState::AdvanceLoop() {
  if (stage_ == Stage::kDone) return Invalid("a Run has one loop over steps, and that has ended.");
  RETURN_IF_ERROR(CheckNotInPass());
  if (stage_ == Stage::kInStep && !has_gradients_) {
    return Invalid("step ", loop().steps_done() + 1, " had no loop over its replicas.\n",
                   "Each step needs one, with a backward pass for each replica.");
  }
  RETURN_IF_ERROR(CheckKept());
  RETURN_IF_ERROR(ShareWrittenBuffers());
  if (rehearsal() == Rehearsal::kLastStep && stage_ == Stage::kInStep) RETURN_IF_ERROR(EndLastStep());
  has_gradients_ = false;
  stage_ = Stage::kInStep;
  if (rehearsal() == Rehearsal::kLastStep) {
    loop().BeginRehearsal();
  } else {
    const bool newcomer = job().joining();
    if (!newcomer) RETURN_IF_ERROR(AgreeOnThaws());
    ASSIGN_OR_RETURN(const bool more, loop().Next());
    if (newcomer) {
      buffer_versions_ = trainers::VersionsOf(model().buffers);
      agreed_thaws_ = Thawed();
    }
    if (!more) stage_ = Stage::kDone;
    if (!more && loop().signal() != 0 && !loop().settled()) {
      RETURN_IF_ERROR(loop().Conclude([this] { return WeightsFile(); }, figures_));
      ASSIGN_OR_RETURN(const bool rehearses, session_.BeginNextStep());
      if (rehearses) stage_ = Stage::kInStep;
    }
  }
  position_ = stage_ == Stage::kInStep ? loop().position() : trainers::Position{config().epochs, 0};
  if (stage_ == Stage::kInStep) batch_rows_->ForgetBefore(position_);
  Reseed(kBeforePass);
  return absl::OkStatus();
}

absl::Status RunState::EndLastStep() {
  std::optional<double> loss;
  if (has_gradients_) {
    ASSIGN_OR_RETURN(loss, StepLoss());
  }
  RETURN_IF_ERROR(session_.EndLastStep(loss));
  buffer_versions_ = trainers::VersionsOf(model().buffers);
  return absl::OkStatus();
}

void RunState::StopOnSignal() {
  session_.TakeSignals().reset();
  Leave(absl::OkStatus, 128 + loop().signal());
  session_.Close();
  std::fflush(nullptr);
  std::raise(loop().signal());
  throw Error(absl::StrCat("signal ", loop().signal(),
                           job().withdrawn() ? " made this rank leave the run." : " stopped the run at a checkpoint."));
}

absl::Status RunState::CheckNotInPass() const {
  if (!pass_) return absl::OkStatus();
  return Invalid("the loop over a step's replicas has not reached its end.\n",
                 "Don't leave it early, and give the run nothing but losses and figures in it.");
}

// A rank that thawed a parameter alone would send more gradients than the others expect.
absl::Status RunState::AgreeOnThaws() {
  if (const auto before = std::exchange(agreed_thaws_, Thawed()); before == agreed_thaws_) return absl::OkStatus();
  const std::string what = agreed_thaws_.empty()
                               ? "the freezing of what was thawed"
                               : absl::StrCat("the thawing of ", Counted(agreed_thaws_.size(), "parameter"), ", from ",
                                              agreed_thaws_.front(), " to ", agreed_thaws_.back());
  return Persist([&] { return job().Meet(what); });
}

// Between steps a process shows only its first replica's buffers, so a write there has to reach all replicas.
absl::Status RunState::ShareWrittenBuffers() {
  const std::vector<int64_t> before = std::exchange(buffer_versions_, trainers::VersionsOf(model().buffers));
  return before == buffer_versions_ ? absl::OkStatus() : ShareBuffers();
}

absl::Status RunState::ShareBuffers() {
  return stage_ >= Stage::kInStep ? loop().ShareBuffers() : engine().ShareBuffers();
}

absl::Status RunState::Persist(absl::FunctionRef<absl::Status()> work) {
  return stage_ >= Stage::kInStep ? loop().Persist(work) : work();
}

void RunState::Reseed(int64_t use) { trainers::SeedGenerators(device(), engine().SeedOf(position_, -1 - use)); }

absl::Status RunState::BeginPass(bool repeats) {
  if (stage_ != Stage::kInStep) return Invalid("this step is over, as the loop over steps has ended.");
  RETURN_IF_ERROR(CheckNotInPass());
  RETURN_IF_ERROR(ShareWrittenBuffers());
  RETURN_IF_ERROR(AgreeOnThaws());
  RETURN_IF_ERROR(engine().Settle());
  FollowThaws();
  if (has_gradients_) ++position_.pass;
  if (has_gradients_ && !repeats) ++position_.draw;
  pass_.emplace(engine(), loop(), *trap_, position_, batch_rows_->Of(position_));
  if (!had_a_pass_ && rehearsal() == Rehearsal::kNone && config().replicas > 1) watch_.emplace();
  return absl::OkStatus();
}

bool RunState::NextReplica() {
  Call([this] {
    ASSIGN_OR_RETURN(const bool more, pass_->Next());
    if (!more) return EndPass();
    rows_ = pass_->rows();
    replica_ = pass_->replica();
    return absl::OkStatus();
  });
  if (!pass_ && rehearsal() == Rehearsal::kNextStep) StopOnSignal();
  return pass_.has_value();
}

absl::Status RunState::EndPass() {
  pass_.reset();
  has_gradients_ = true;
  buffer_versions_ = trainers::VersionsOf(model().buffers);
  learning_rate_ = Snapshot(program_.learning_rate());
  Reseed(kAfterPass);
  if (rehearsal() == Rehearsal::kNextStep) {
    ASSIGN_OR_RETURN(const double loss, StepLoss());
    return session_.EndNextStep(loss, learning_rate_.Read());
  }
  if (rehearsal() != Rehearsal::kNone || std::exchange(had_a_pass_, true)) return absl::OkStatus();
  if (const std::string collective = watch_ ? trainers::CollectiveWatch::Seen() : ""; !collective.empty()) {
    Disclaim(absl::StrCat("The loop over replicas calls ", collective,
                          ", which spans the processes and not the replicas, so its result depends on their number."));
  }
  watch_.reset();
  return group().first() ? session_.CheckLearningRate(learning_rate_.Read()) : absl::OkStatus();
}

void RunState::ReseedReplica() { trainers::SeedGenerators(device(), engine().SeedOf(position_, replica())); }

int64_t RunState::replica() const {
  if (!pass_) throw Error("a step has a current replica only inside the loop over its replicas.");
  return replica_;
}

absl::Status RunState::Backward(const at::Tensor& loss, std::optional<trainers::LazyNumber> weight, bool last_batch) {
  if (!pass_) return Invalid("backward passes belong inside the loop over a step's replicas.");
  RETURN_IF_ERROR(CheckStillFrozen("Thaw it before the loop over replicas."));
  if (weight && weight->unread.defined())
    weight = weight->unread.is_floating_point() ? trainers::LazyNumber{weight->Read()} : Snapshot(*weight);
  return pass_->Backward(loss, weight, last_batch);
}

absl::StatusOr<double> RunState::StepLoss() {
  RETURN_IF_ERROR(CheckNotInPass());
  if (!has_gradients_) return Invalid("a step has a loss only after the loop over its replicas.");
  ASSIGN_OR_RETURN(const trainers::StepTotals totals, loop().TotalsOfStep());
  return totals.loss();
}

absl::Status RunState::BeginUpdate(std::vector<at::Tensor> parameters) {
  RETURN_IF_ERROR(CheckNotInPass());
  return engine().BeginUpdate(std::move(parameters));
}

absl::Status RunState::Log(const std::string& name, trainers::LazyNumber value) {
  value = name == "test_accuracy" ? trainers::LazyNumber{value.Read()} : Snapshot(value);  // That one has a range.
  RETURN_IF_ERROR(trainers::CheckFigure(name, value.known));
  if (stage_ != Stage::kInStep) {
    figures_[name] = value.Read();
  } else if (pass_ || group().first()) {
    loop().log().figures.push_back({name, value, pass_ ? static_cast<int>(replica_) : 0});
  }
  return absl::OkStatus();
}

absl::StatusOr<std::vector<std::string>> RunState::MapBatches(int64_t count, int64_t batch_size,
                                                              absl::FunctionRef<std::string(const at::Tensor&)> work,
                                                              const std::function<bool()>& needs_all) {
  RETURN_IF_ERROR(CheckNotInPass());
  if (count < 1 || batch_size < 1)
    return Invalid("an evaluation needs a count and a batch size of at least 1, not ", count, " and ", batch_size, ".");
  RETURN_IF_ERROR(ShareWrittenBuffers());
  const auto start = std::chrono::steady_clock::now();
  const absl::Cleanup restore_modes = program_.enter_eval_mode ? program_.enter_eval_mode() : [] {};
  const at::NoGradGuard no_gradients;
  trainers::BatchResults batches(count, batch_size, [&](int64_t first, const at::Tensor& rows) {
    Reseed(kInEvaluation + first);
    return work(rows);
  });
  RETURN_IF_ERROR(Persist([&] { return engine().WithFirstBuffers([&] { return batches.Share(job(), needs_all); }); }));
  buffer_versions_ = trainers::VersionsOf(model().buffers);
  Reseed(kAfterEvaluation);
  if (session_.begun()) loop().Exclude(start);
  return std::move(batches).all();
}

absl::StatusOr<Figures> RunState::Evaluate(int64_t count, int64_t batch_size,
                                           const std::function<Figures(const at::Tensor&)>& test,
                                           const std::function<bool()>& needs_all) {
  const auto work = [&test](const at::Tensor& rows) { return trainers::PackFigures(test(rows), rows.numel()); };
  ASSIGN_OR_RETURN(const std::vector<std::string> batches, MapBatches(count, batch_size, work, needs_all));
  Figures means = trainers::MeanFigures(batches);
  for (const auto& [name, value] : means) RETURN_IF_ERROR(Log(name == "loss" ? "test_loss" : name, {value}));
  return means;
}

void RunState::Finish() {
  if (rehearsal() == Rehearsal::kNextStep) StopOnSignal();
  Leave([this] { return Conclude(); });
  if (!session_.begun() || (!loop().replaying() && !tryout_)) return;
  std::fflush(nullptr);
  _exit(0);
}

absl::Status RunState::Conclude() {
  RETURN_IF_ERROR(CheckNotInPass());
  if (stage_ == Stage::kInStep) RETURN_IF_ERROR(CheckKept());
  if (stage_ == Stage::kRestored && !led_by_framework_)
    return Invalid("the program asked for the steps, but did not loop over them.");
  if (stage_ == Stage::kInStep)
    RETURN_IF_ERROR(rehearsal() == Rehearsal::kLastStep ? EndLastStep() : loop().EndEarly(has_gradients_));
  if (stage_ == Stage::kRestored || stage_ == Stage::kSettled) RETURN_IF_ERROR(loop().EndEarly(/*step_taken=*/true));
  RETURN_IF_ERROR(ShareBuffers());
  if (stage_ != Stage::kNew) RETURN_IF_ERROR(loop().Conclude([this] { return WeightsFile(); }, figures_));
  session_.Close();
  return engine().Unshard();
}

}  // namespace lockstep::internal
