#include "trainers/library/run_state.h"

#include <malloc.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_join.h"
#include "base/sha256.h"
#include "base/status.h"
#include "base/text.h"
#include "models/io/weights.h"
#include "trainers/checkpoint/state.h"
#include "trainers/device/setup.h"
#include "trainers/library/evaluation.h"
#include "trainers/library/program_folder.h"
#include "trainers/record/recorder.h"
#include "trainers/record/replay.h"
#include "trainers/settings/settings.h"

namespace lockstep::internal {
namespace {

// Uses of random numbers outside any replica. An evaluation's batches count on from the last.
enum : int64_t { kBeforePass, kAfterPass, kAfterEvaluation, kInEvaluation };

// Saving copies some tensors, and those copies should not come on top of what the steps have left in the heap.
void ReturnFreedMemory() { malloc_trim(0); }

std::string ShapesDigest(const models::Model& model) {
  std::string shapes;
  for (const auto& [name, tensor] : model.State())
    absl::StrAppend(&shapes, name, " ", c10::toString(tensor.scalar_type()), " ", absl::StrJoin(tensor.sizes(), "x"),
                    "\n");
  return absl::StrCat(Counted(model.State().size(), "tensor"), " (", Sha256Of(shapes).substr(0, 8), ")");
}

}  // namespace

RunState::RunState(Config config, Program program) : Client("Run", std::move(config)), program_(std::move(program)) {
  on_failure = [this](const absl::Status& error) {
    if (journal_) journal_->Fail(error);
    journal_.reset();
    signals_.reset();
  };
}

RunState::~RunState() {
  Close([this] {
    if (stage_ == Stage::kDone) return Conclude();
    return journal_ ? journal_->Interrupt() : absl::OkStatus();
  });
}

absl::Status RunState::Start() {
  if (job().size() > config().replicas && !job().joining()) {
    return job().Agree(Invalid(job().size(), " processes are more than the run's ",
                               Counted(config().replicas, "replica"),
                               ", and each process needs one.\nUse fewer processes, or raise the option `replicas`, "
                               "which changes the result."));
  }
  trainers::PutLargeTensorsOnHugePages();
  RETURN_IF_ERROR(Adopt(program_.place, {}, {.users_module = true}));
  trainers::PinArithmetic(config(), device());
  failed_allocations_ = trainers::FailedAllocations(device());
  buffer_versions_ = trainers::VersionsOf(model().buffers);
  return absl::OkStatus();
}

absl::Status RunState::Keep(const std::string& name, trainers::Keeper keeper) {
  if (stage_ != Stage::kNew) return Invalid("say what to keep before the loop over steps, which restores it.");
  if (name.empty() || trainers::StorableName(name) != name) return Invalid("what is kept needs a name in UTF-8.");
  if (kept_.emplace(name, std::move(keeper)).second) return absl::OkStatus();
  return Invalid("something is kept under the name '", name, "' already.");
}

absl::Status RunState::DescribeSettings(int64_t count) {
  std::vector<std::string> kept_names;
  for (const auto& [name, keeper] : kept_) kept_names.push_back(name);
  trainers::Facts& settings = summary_.settings;
  settings = {
      {"samples", absl::StrCat(count)}, {"module", ShapesDigest(model())}, {"kept", absl::StrJoin(kept_names, ", ")}};
  for (const auto& [name, keeper] : kept_) {
    if (!keeper.start) continue;
    ASSIGN_OR_RETURN(trainers::Facts facts, keeper.start());
    settings.merge(facts);
  }
  for (const auto& [key, text] : program_.settings) {
    if (SettingOfAnyRun(key) != nullptr ||
        !settings.emplace(trainers::StorableName(key), trainers::StorableName(text)).second)
      return Invalid("the run records '", key, "' itself.\nGive yours another name in the option `settings`.");
  }
  trainers::Facts facts = trainers::SharedFacts(config());
  for (const auto& [key, text] : settings) facts[key] = text;
  for (const Setting& setting : Settings()) {
    if (setting.scope == Scope::kAnyRun) settings[setting.key] = setting.Text(config());
  }
  return job().RequireSame(facts);
}

absl::Status RunState::Begin(int64_t count, const StepOptions& options) {
  if (stage_ != Stage::kNew)
    return Invalid("a Run has one loop over steps.\nGive it all the epochs. A step's ends_epoch says where one ends.");
  config().reshuffle = options.reshuffle;
  trainers::SetOptions(config(), {{"batch_size", absl::StrCat(options.batch_size)},
                                  {"epochs", absl::StrCat(options.epochs)},
                                  {"steps_per_epoch", absl::StrCat(options.steps_per_epoch)}});
  RETURN_IF_ERROR(trainers::CheckSampleCount(count));
  count_ = count;
  plan_ = trainers::PlanOf(config(), count);
  RETURN_IF_ERROR(DescribeSettings(count));
  ASSIGN_OR_RETURN(const std::string note, group().Describe(config(), summary_));
  if (group().first() && !note.empty()) PrintNote(note);
  summary_.environment["float32"] = trainers::Float32Precisions(device());
  RETURN_IF_ERROR(job().RequireSame({{"the precision of float32", summary_.environment["float32"]}}));
  RETURN_IF_ERROR(engine().BroadcastModel());  // The program may have loaded weights since.
  RETURN_IF_ERROR(Restore());
  CheckEarlyAllocations();
  return absl::OkStatus();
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

absl::Status RunState::Restore() {
  trainers::ProgramFolder run;
  trainers::Replay* replay = nullptr;
  RETURN_IF_ERROR(group().OnFirst([&] {
    summary_.program = program_.name;
    summary_.init_sha256 = models::DigestOf(WeightsFile().stored);
    ASSIGN_OR_RETURN(std::unique_ptr<trainers::Replay> asked, trainers::Replay::FromVariables());
    replay = asked.get();
    journal_ = std::move(asked);
    ASSIGN_OR_RETURN(run, replay != nullptr ? trainers::ReadReplayedFolder(*replay, summary_)
                                            : trainers::OpenProgramFolder(program_.out, config().name, summary_));
    return absl::OkStatus();
  }));
  const auto load_kept = [this](const trainers::Checkpoint& checkpoint) { return Load(checkpoint, kept_); };
  ASSIGN_OR_RETURN(const trainers::Progress progress,
                   RestoreState(std::move(run.checkpoint), config().epochs, engine(), group(), load_kept));
  buffer_versions_ = trainers::VersionsOf(model().buffers);
  signals_.emplace();
  RETURN_IF_ERROR(group().OnFirst([&] {
    if (replay != nullptr) return replay->Begin(summary_, config().epochs, plan_.steps());
    summary_.startup_seconds = std::chrono::duration<double>(std::chrono::steady_clock::now() - started_).count();
    auto* recorder = new trainers::Recorder(std::move(run.folder), summary_, program_.quiet);
    journal_.reset(recorder);
    return recorder->Begin(config(), progress, plan_.steps(), run.resumed, job().environment().restarts > 0);
  }));
  loop_.emplace(config(), engine(), group(), journal_.get(), progress,
                trainers::LoopOptions{
                    .plan = plan_,
                    .other_state =
                        [this] {
                          if (!group().first()) return std::vector<models::NamedTensor>();
                          ReturnFreedMemory();
                          return Save(kept_);
                        },
                    .learning_rate = [this](trainers::Position) { return learning_rate_.Read(); },
                    .advice = "Lower the learning rate or clip the gradients. The last checkpoint is not affected.",
                    .restore_other_state = load_kept});
  stage_ = Stage::kRestored;
  return absl::OkStatus();
}

models::StoredCopies RunState::WeightsFile() const {
  ReturnFreedMemory();
  return models::ToWeightsFile(program_.weights ? program_.weights() : model().State());
}

at::Tensor RunState::RowsOf(trainers::Position position) {
  orders_.erase(orders_.begin(), orders_.lower_bound(position_.epoch));
  at::Tensor& order = orders_[position.epoch];
  if (!order.defined())
    order = trainers::ShardTable(count_, config().replicas, trainers::OrderSeed(config(), position.epoch));
  const trainers::BatchRange batch = plan_.BatchesOf(position.step)[0];
  return order.narrow(0, batch.first, batch.count);
}

at::Tensor RunState::RowsOf(trainers::Position position, int64_t replica) {
  return RowsOf(position).select(1, replica).contiguous();
}

uint64_t RunState::DataSeedOf(trainers::Position position, int64_t replica) {
  return engine().SeedOf(position, config().replicas + replica);
}

bool RunState::NextStep() {
  Call([this] { return AdvanceLoop(); });
  if (stage_ == Stage::kInStep) return true;
  if (loop_->settled()) Finish();
  if (loop_->signal() != 0) StopOnSignal();
  // One that came after the ranks last asked each other finds all steps in a checkpoint.
  ReleaseSignals();
  return false;
}

void RunState::ReleaseSignals() {
  if (!signals_) return;
  signals_.reset();
  if (StopSignals::Received() != 0) std::raise(StopSignals::Received());
}

absl::Status RunState::AdvanceLoop() {
  if (stage_ == Stage::kDone) return Invalid("a Run has one loop over steps, and that has ended.");
  RETURN_IF_ERROR(CheckNotInPass());
  if (stage_ == Stage::kInStep && !std::exchange(has_gradients_, false)) {
    return Invalid("step ", loop_->steps_done() + 1, " had no loop over its replicas.\n",
                   "Each step needs one, with a backward pass for each replica.");
  }
  RETURN_IF_ERROR(ShareWrittenBuffers());
  const bool newcomer = job().joining();
  ASSIGN_OR_RETURN(const bool more, loop_->Next());
  if (newcomer) buffer_versions_ = trainers::VersionsOf(model().buffers);
  stage_ = more ? Stage::kInStep : Stage::kDone;
  position_ = more ? loop_->position() : trainers::Position{config().epochs, 0};
  Reseed(kBeforePass);
  return absl::OkStatus();
}

void RunState::StopOnSignal() {
  signals_.reset();
  Leave([this] { return loop_->Conclude([this] { return WeightsFile(); }, figures_); }, 128 + loop_->signal());
  journal_.reset();
  std::fflush(nullptr);
  std::raise(loop_->signal());
  throw Error(absl::StrCat("signal ", loop_->signal(),
                           job().withdrawn() ? " made this rank leave the run." : " stopped the run at a checkpoint."));
}

absl::Status RunState::CheckNotInPass() const {
  if (!pass_) return absl::OkStatus();
  return Invalid("the loop over a step's replicas has not reached its end.\n",
                 "Don't leave it early, and give the run nothing but losses and figures in it.");
}

// Between steps a process shows only its first replica's buffers, so a write there has to reach all replicas.
absl::Status RunState::ShareWrittenBuffers() {
  const std::vector<int64_t> before = std::exchange(buffer_versions_, trainers::VersionsOf(model().buffers));
  return before == buffer_versions_ ? absl::OkStatus() : ShareBuffers();
}

absl::Status RunState::ShareBuffers() {
  return stage_ >= Stage::kInStep ? loop_->ShareBuffers() : engine().ShareBuffers();
}

absl::Status RunState::Persist(absl::FunctionRef<absl::Status()> work) {
  return stage_ >= Stage::kInStep ? loop_->Persist(work) : work();
}

void RunState::Reseed(int64_t use) { trainers::SeedGenerators(device(), engine().SeedOf(position_, -1 - use)); }

absl::Status RunState::BeginPass() {
  if (stage_ != Stage::kInStep) return Invalid("this step is over, as the loop over steps has ended.");
  RETURN_IF_ERROR(CheckNotInPass());
  RETURN_IF_ERROR(ShareWrittenBuffers());
  pass_.emplace(engine(), job(), *loop_, RowsOf(position_));
  return absl::OkStatus();
}

bool RunState::NextReplica() {
  Call([this] {
    ASSIGN_OR_RETURN(const bool more, pass_->Next());
    if (more) {
      rows_ = pass_->rows();
      replica_ = pass_->replica();
      return absl::OkStatus();
    }
    pass_.reset();
    has_gradients_ = true;
    buffer_versions_ = trainers::VersionsOf(model().buffers);
    learning_rate_ = Snapshot(program_.learning_rate());
    Reseed(kAfterPass);
    return absl::OkStatus();
  });
  return pass_.has_value();
}

void RunState::ReseedReplica() { trainers::SeedGenerators(device(), engine().SeedOf(position_, replica())); }

int64_t RunState::replica() const {
  if (!pass_) throw Error("a step has a current replica only inside the loop over its replicas.");
  return replica_;
}

absl::Status RunState::Backward(const at::Tensor& loss, std::optional<trainers::LazyNumber> weight, bool last_batch) {
  if (!pass_) return Invalid("backward passes belong inside the loop over a step's replicas.");
  RETURN_IF_ERROR(CheckStillFrozen());
  if (weight && weight->unread.defined())
    weight = weight->unread.is_floating_point() ? trainers::LazyNumber{weight->Read()} : Snapshot(*weight);
  return pass_->Backward(loss, weight, last_batch);
}

absl::StatusOr<double> RunState::StepLoss() {
  RETURN_IF_ERROR(CheckNotInPass());
  if (!has_gradients_) return Invalid("a step has a loss only after the loop over its replicas.");
  trainers::Packer own;
  PackSteps({&loop_->log(), 1}, own);
  std::string totals;
  RETURN_IF_ERROR(Persist([&] {
    ASSIGN_OR_RETURN(totals, job().Combine(own.bytes(), [](const std::vector<std::string>& messages) {
      std::vector<trainers::Unpacker> by_rank(messages.begin(), messages.end());
      return TotalSteps(by_rank);
    }));
    return absl::OkStatus();
  }));
  trainers::Unpacker step(totals);
  return UnpackTotals(step).loss();
}

absl::Status RunState::Log(const std::string& name, trainers::LazyNumber value) {
  value = name == "test_accuracy" ? trainers::LazyNumber{value.Read()} : Snapshot(value);  // That one has a range.
  RETURN_IF_ERROR(trainers::CheckFigure(name, value.known));
  if (stage_ != Stage::kInStep) {
    figures_[name] = value.Read();
  } else if (pass_ || group().first()) {
    loop_->log().figures.emplace_back(name, value);
  }
  return absl::OkStatus();
}

absl::StatusOr<Figures> RunState::Evaluate(int64_t count, int64_t batch_size,
                                           const std::function<Figures(const at::Tensor&)>& test) {
  RETURN_IF_ERROR(CheckNotInPass());
  RETURN_IF_ERROR(ShareWrittenBuffers());
  const auto start = std::chrono::steady_clock::now();
  Figures means;
  const absl::Cleanup restore_modes = program_.enter_eval_mode ? program_.enter_eval_mode() : [] {};
  const auto evaluate = [&] {
    ASSIGN_OR_RETURN(means, trainers::EvaluateBatches(count, batch_size, job(), [&](const at::Tensor& rows) {
                       Reseed(kInEvaluation + rows[0].item<int64_t>());
                       return test(rows);
                     }));
    return absl::OkStatus();
  };
  RETURN_IF_ERROR(Persist([&] { return engine().WithFirstBuffers(evaluate); }));
  buffer_versions_ = trainers::VersionsOf(model().buffers);
  Reseed(kAfterEvaluation);
  if (loop_) loop_->Exclude(start);
  for (const auto& [name, value] : means) RETURN_IF_ERROR(Log(name, {value}));
  return means;
}

void RunState::Finish() {
  Leave([this] { return Conclude(); });
  if (!loop_ || !loop_->replaying()) return;
  std::fflush(nullptr);
  _exit(0);
}

absl::Status RunState::Conclude() {
  RETURN_IF_ERROR(CheckNotInPass());
  if (stage_ == Stage::kRestored) return Invalid("the program asked for the steps, but did not loop over them.");
  if (stage_ == Stage::kInStep) RETURN_IF_ERROR(loop_->EndEarly(has_gradients_));
  RETURN_IF_ERROR(ShareBuffers());
  if (stage_ == Stage::kNew) return absl::OkStatus();
  RETURN_IF_ERROR(loop_->Conclude([this] { return WeightsFile(); }, figures_));
  journal_.reset();
  signals_.reset();
  return absl::OkStatus();
}

}  // namespace lockstep::internal
