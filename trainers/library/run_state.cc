#include "trainers/library/run_state.h"

#include <torch/optim/optimizer.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>

#include "absl/strings/str_join.h"
#include "base/sha256.h"
#include "base/status.h"
#include "base/text.h"
#include "models/io/weights.h"
#include "trainers/checkpoint/state.h"
#include "trainers/device/setup.h"
#include "trainers/library/evaluation.h"
#include "trainers/library/optimizer_state.h"
#include "trainers/library/program_folder.h"
#include "trainers/settings/settings.h"

namespace lockstep::internal {
namespace {

// Uses of random numbers outside any replica. An evaluation's batches count on from the last.
enum : int64_t { kBeforePass, kAfterPass, kAfterEvaluation, kInEvaluation };

template <typename Options>
void CheckIsKnown(const Options& options) {
  if (options.struct_size != sizeof(Options))
    throw Error("the program was built against a later Lockstep than this library, or has set struct_size.");
}

Config ConfigOf(const RunOptions& options) {
  CheckIsKnown(options);
  Config config{.deterministic = options.deterministic};
  trainers::SetOptions(config, {{"replicas", absl::StrCat(options.replicas)},
                                {"seed", absl::StrCat(options.seed)},
                                {"name", options.name.empty() ? program_invocation_short_name : options.name},
                                {"comm", options.comm},
                                {"device", options.device},
                                {"strategy", options.strategy},
                                {"reduction", options.reduction},
                                {"compression", options.compression},
                                {"threads", absl::StrCat(options.threads)},
                                {"checkpoint_every", absl::StrCat(options.checkpoint_every)},
                                {"keep_checkpoints", absl::StrCat(options.keep_checkpoints)},
                                {"bucket_mb", ExactText(options.bucket_mb)},
                                {"fusion_threshold_mb", ExactText(options.fusion_threshold_mb)},
                                {"cycle_time_ms", ExactText(options.cycle_time_ms)},
                                {"interface", options.interface},
                                {"timeout", ExactText(options.timeout)}});
  return config;
}

std::string ShapesDigest(const models::Model& model) {
  std::string shapes;
  for (const auto& [name, tensor] : model.State())
    absl::StrAppend(&shapes, name, " ", c10::toString(tensor.scalar_type()), " ", absl::StrJoin(tensor.sizes(), "x"),
                    "\n");
  return absl::StrCat(Counted(model.State().size(), "tensor"), " (", Sha256Of(shapes).substr(0, 8), ")");
}

}  // namespace

RunState::RunState(torch::nn::Module& module, torch::optim::Optimizer& optimizer, const RunOptions& options)
    : Client("Run", ConfigOf(options)),
      module_(module),
      optimizer_(optimizer),
      out_(options.out),
      quiet_(options.quiet),
      own_settings_(options.settings) {
  Call([&] {
    if (job().size() > config().replicas) {
      return job().Agree(Invalid(job().size(), " processes are more than the run's ",
                                 Counted(config().replicas, "replica"),
                                 ", and each process needs one.\nUse fewer processes, or raise the option `replicas`, "
                                 "which changes the result."));
    }
    RETURN_IF_ERROR(Adopt(module, {}, {.users_module = true}));
    trainers::PinArithmetic(config(), device());
    buffer_versions_ = trainers::VersionsOf(model().buffers);
    return KeepOptimizer("optimizer", optimizer);
  });
  on_failure = [this](const absl::Status& error) {
    if (recorder_) recorder_->Fail(error);
    recorder_.reset();
    signals_.reset();
  };
}

RunState::~RunState() {
  Close([this] {
    if (stage_ == Stage::kDone) return Finish();
    return recorder_ ? recorder_->Interrupt() : absl::OkStatus();
  });
}

absl::Status RunState::Keep(const std::string& name, trainers::Keeper keeper) {
  if (stage_ != Stage::kNew) return Invalid("call Keep before Steps, which restores what is kept.");
  if (name.empty() || trainers::StorableName(name) != name) return Invalid("what is kept needs a name in UTF-8.");
  if (kept_.emplace(name, std::move(keeper)).second) return absl::OkStatus();
  return Invalid("something is kept under the name '", name, "' already.");
}

absl::Status RunState::KeepOptimizer(const std::string& name, torch::optim::Optimizer& optimizer) {
  optimizers_.emplace(name, &optimizer);
  return Keep(name, trainers::KeeperOf(optimizer));
}

absl::Status RunState::DescribeSettings(int64_t count) {
  std::vector<std::string> kept_names;
  for (const auto& [name, keeper] : kept_) kept_names.push_back(name);
  trainers::Facts& settings = summary_.settings;
  settings = {
      {"samples", absl::StrCat(count)}, {"module", ShapesDigest(model())}, {"kept", absl::StrJoin(kept_names, ", ")}};
  for (const auto& [name, optimizer] : optimizers_) {
    RETURN_IF_ERROR(trainers::CheckParametersAreOf(model(), name, *optimizer));
    RETURN_IF_ERROR(trainers::BroadcastOptimizer(*optimizer, job()));
    settings.merge(trainers::DescribeOptimizer(name, *optimizer));
  }
  for (const auto& [key, text] : own_settings_) {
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
    return Invalid(
        "a Run has one loop over Steps.\nGive it all the epochs, and ask Step::ends_epoch() where one ends.");
  CheckIsKnown(options);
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
  RETURN_IF_ERROR(engine().BroadcastModel());  // The program may have loaded weights since.
  return Restore();
}

absl::Status RunState::Restore() {
  trainers::ProgramFolder run;
  RETURN_IF_ERROR(group().OnFirst([&] {
    summary_.program = program_invocation_short_name;
    summary_.init_sha256 = Sha256Of(models::SerializeWeights(model().State()));
    ASSIGN_OR_RETURN(run, trainers::OpenProgramFolder(out_, config().name, summary_));
    return absl::OkStatus();
  }));
  ASSIGN_OR_RETURN(const trainers::Progress progress,
                   RestoreState(std::move(run.checkpoint), config().epochs, engine(), group(),
                                [this](const trainers::Checkpoint& checkpoint) { return Load(checkpoint, kept_); }));
  buffer_versions_ = trainers::VersionsOf(model().buffers);
  signals_.emplace();
  RETURN_IF_ERROR(group().OnFirst([&] {
    summary_.startup_seconds = std::chrono::duration<double>(std::chrono::steady_clock::now() - started_).count();
    return recorder_.emplace(std::move(run.folder), summary_, quiet_)
        .Begin(config(), progress, plan_.steps(), run.resumed);
  }));
  loop_.emplace(config(), engine(), group(), recorder_ ? &*recorder_ : nullptr, progress,
                trainers::LoopOptions{
                    .plan = plan_,
                    .other_state = [this] { return Save(kept_); },
                    .learning_rate = [this](trainers::Position) { return learning_rate_; },
                    .advice = "Lower the learning rate or clip the gradients. The last checkpoint is not affected."});
  stage_ = Stage::kRestored;
  return absl::OkStatus();
}

bool RunState::NextStep() {
  Call([this] { return AdvanceLoop(); });
  if (stage_ == Stage::kInStep) return true;
  signals_.reset();
  if (loop_->signal() != 0) StopOnSignal();
  // One that came after the ranks last asked each other finds all steps in a checkpoint.
  if (StopSignals::Received() != 0) std::raise(StopSignals::Received());
  return false;
}

absl::Status RunState::AdvanceLoop() {
  if (stage_ == Stage::kDone) return Invalid("a Run has one loop over Steps, and that has ended.");
  RETURN_IF_ERROR(CheckNotInPass());
  if (stage_ == Stage::kInStep && !std::exchange(has_gradients_, false)) {
    return Invalid("step ", loop_->steps_done() + 1, " had no loop over its replicas.\n",
                   "Each step needs one: for (const at::Tensor& rows : step) run.Backward(...);");
  }
  RETURN_IF_ERROR(ShareWrittenBuffers());
  ASSIGN_OR_RETURN(const bool more, loop_->Next());
  stage_ = more ? Stage::kInStep : Stage::kDone;
  position_ = more ? loop_->position() : trainers::Position{config().epochs, 0};
  if (more && (position_.step == 0 || !order_.defined()))
    order_ = trainers::ShardTable(count_, config().replicas, trainers::OrderSeed(config(), position_.epoch));
  Reseed(kBeforePass);
  return absl::OkStatus();
}

void RunState::StopOnSignal() {
  Leave([this] { return group().OnFirst([this] { return recorder_->Interrupt(); }); });
  recorder_.reset();
  std::fflush(nullptr);
  std::raise(loop_->signal());
  throw Error(absl::StrCat("signal ", loop_->signal(), " stopped the run at a checkpoint."));
}

absl::Status RunState::CheckNotInPass() const {
  if (!pass_) return absl::OkStatus();
  return Invalid("the loop over a step's replicas has not reached its end.\n",
                 "Don't leave it early, and call nothing but Backward, Accumulate and Log in it.");
}

// Between steps a process shows only its first replica's buffers, so a write there has to reach all replicas.
absl::Status RunState::ShareWrittenBuffers() {
  const std::vector<int64_t> before = std::exchange(buffer_versions_, trainers::VersionsOf(model().buffers));
  return before == buffer_versions_ ? absl::OkStatus() : engine().ShareBuffers();
}

void RunState::Reseed(int64_t use) { trainers::SeedGenerators(device(), engine().SeedOf(position_, -1 - use)); }

absl::Status RunState::BeginPass() {
  if (stage_ != Stage::kInStep) return Invalid("this step is over, as the loop over Steps has ended.");
  RETURN_IF_ERROR(CheckNotInPass());
  RETURN_IF_ERROR(ShareWrittenBuffers());
  const trainers::BatchRange batch = plan_.BatchesOf(position_.step)[0];
  pass_.emplace(engine(), job(), position_, order_.narrow(0, batch.first, batch.count), loop_->log());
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
    learning_rate_ = trainers::LearningRateOf(optimizer_);
    Reseed(kAfterPass);
    return absl::OkStatus();
  });
  return pass_.has_value();
}

int64_t RunState::replica() const {
  if (!pass_) throw Error("a step has a current replica only inside the loop over its replicas.");
  return replica_;
}

absl::Status RunState::Backward(const at::Tensor& loss, std::optional<double> weight, bool last_batch) {
  if (!pass_)
    return Invalid(
        "Backward and Accumulate belong inside the loop over a step's replicas:\nfor (const at::Tensor& rows : step) "
        "run.Backward(...);");
  RETURN_IF_ERROR(CheckStillFrozen());
  return pass_->Backward(loss, weight, last_batch);
}

absl::StatusOr<double> RunState::StepLoss() {
  RETURN_IF_ERROR(CheckNotInPass());
  if (!has_gradients_) return Invalid("a step has a loss only after the loop over its replicas.");
  trainers::Packer own;
  PackSteps({&loop_->log(), 1}, own);
  ASSIGN_OR_RETURN(const std::vector<std::string> messages, job().AllGather(own.bytes()));
  std::vector<trainers::Unpacker> by_rank(messages.begin(), messages.end());
  return UnpackStep(by_rank).loss();
}

absl::Status RunState::Log(const std::string& name, double value) {
  RETURN_IF_ERROR(trainers::CheckFigure(name, value));
  if (stage_ != Stage::kInStep) {
    figures_[name] = value;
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
  RETURN_IF_ERROR(engine().WithFirstBuffers([&] {
    ASSIGN_OR_RETURN(means, trainers::EvaluateModule(module_, count, batch_size, job(), [&](const at::Tensor& rows) {
                       Reseed(kInEvaluation + rows[0].item<int64_t>());
                       return test(rows);
                     }));
    return absl::OkStatus();
  }));
  buffer_versions_ = trainers::VersionsOf(model().buffers);
  Reseed(kAfterEvaluation);
  if (loop_) loop_->Exclude(start);
  for (const auto& [name, value] : means) RETURN_IF_ERROR(Log(name, value));
  return means;
}

absl::Status RunState::Finish() {
  RETURN_IF_ERROR(CheckNotInPass());
  if (stage_ == Stage::kRestored) return Invalid("the program called Steps, but did not loop over them.");
  if (stage_ == Stage::kInStep) RETURN_IF_ERROR(loop_->EndEarly(has_gradients_));
  RETURN_IF_ERROR(engine().ShareBuffers());
  if (stage_ == Stage::kNew) return absl::OkStatus();
  RETURN_IF_ERROR(
      group().OnFirst([this] { return recorder_->Finish(models::SerializeWeights(model().State()), figures_); }));
  recorder_.reset();
  signals_.reset();
  return absl::OkStatus();
}

}  // namespace lockstep::internal
