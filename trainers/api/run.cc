#include "lockstep/run.h"

#include <torch/nn/module.h>
#include <torch/optim/lbfgs.h>

#include <cerrno>
#include <sstream>

#include "base/status.h"
#include "base/text.h"
#include "trainers/api/evaluation.h"
#include "trainers/api/optimizer_state.h"
#include "trainers/api/run_state.h"
#include "trainers/api/shared_options.h"

namespace lockstep {
namespace {

template <typename Options>
void CheckIsKnown(const Options& options) {
  if (options.struct_size != sizeof(Options))
    throw Error(
        "the program was built against another version of Lockstep than this library, or has set struct_size.\nBuild "
        "it again.");
}

Config ConfigOf(const RunOptions& options) {
  CheckIsKnown(options);
  Config config{.deterministic = options.deterministic};
  trainers::SetOptions(config, {{"replicas", absl::StrCat(options.replicas)},
                                {"seed", absl::StrCat(options.seed)},
                                {"name", options.name.empty() ? program_invocation_short_name : options.name},
                                {"threads", absl::StrCat(options.threads)},
                                {"checkpoint_every", absl::StrCat(options.checkpoint_every)},
                                {"keep_checkpoints", absl::StrCat(options.keep_checkpoints)},
                                {"audit", ExactText(options.audit)}});
  trainers::SetSharedOptions(config, options);
  return config;
}

std::function<void()> EnterEvalMode(torch::nn::Module& module) {
  // A program may keep some parts in eval mode. Parents come first here, as train() also sets their children.
  std::vector<std::pair<torch::nn::Module*, bool>> modes = {{&module, module.is_training()}};
  for (const auto& part : module.modules(/*include_self=*/false)) modes.emplace_back(part.get(), part->is_training());
  module.eval();
  return [modes] {
    for (const auto& [part, training] : modes) part->train(training);
  };
}

trainers::Facts DescribeParts(const torch::nn::Module& module) {
  trainers::Facts parts;
  for (const auto& part : module.named_modules("", /*include_self=*/false)) {
    std::ostringstream text;
    part.value()->pretty_print(text);
    parts["the part " + part.key()] = text.str();
  }
  return parts;
}

}  // namespace

internal::Cursor<Step> Step::begin() {
  run_->Call([this] { return run_->BeginPass(run_->searches_lines); });
  return ++internal::Cursor<Step>(this);
}

const at::Tensor& Step::Current() const { return run_->rows(); }
bool Step::Next() { return run_->NextReplica(); }
int64_t Step::index() const { return run_->position().index; }
int64_t Step::epoch() const { return run_->position().epoch; }
bool Step::ends_epoch() const { return run_->position().step + 1 == run_->steps_per_epoch(); }
int64_t Step::replica() const { return run_->replica(); }

double Step::Loss() const {
  double loss = 0;
  run_->Call([&] {
    ASSIGN_OR_RETURN(loss, run_->StepLoss());
    return absl::OkStatus();
  });
  return loss;
}

bool StepRange::Next() { return step_.run_->NextStep(); }

Run::Run(torch::nn::Module& module, torch::optim::Optimizer& optimizer, const RunOptions& options) {
  Config config = ConfigOf(options);
  state_ = std::make_unique<internal::RunState>(
      std::move(config),
      internal::Program{
          .name = program_invocation_short_name,
          .out = options.out,
          .quiet = options.quiet,
          .shard = options.shard,
          .settings = options.settings,
          .place = trainers::PlacerOf(module),
          .learning_rate = [&optimizer] { return trainers::LazyNumber{trainers::LearningRateOf(optimizer)}; },
          .enter_eval_mode = [&module] { return EnterEvalMode(module); },
          .describe = [&module] { return DescribeParts(module); }});
  state_->Call([&] {
    RETURN_IF_ERROR(state_->Start());
    return state_->Keep(".modes", trainers::ModesKeeper(module));
  });
  Keep("optimizer", optimizer);
}

Run::~Run() = default;

int Run::rank() const { return state_->job().rank(); }
int Run::size() const { return state_->job().size(); }
at::Device Run::device() const { return state_->device(); }

void Run::Keep(const std::string& name, int64_t& value) {
  state_->Call([&] { return state_->Keep(name, trainers::KeeperOf(value)); });
}

void Run::Keep(const std::string& name, double& value) {
  state_->Call([&] { return state_->Keep(name, trainers::KeeperOf(value)); });
}

void Run::Keep(const std::string& name, at::Tensor& value) {
  state_->Call([&] { return state_->Keep(name, trainers::KeeperOf(value, device())); });
}

void Run::Keep(const std::string& name, torch::nn::Module& module) {
  state_->Call([&] { return state_->Keep(name, trainers::KeeperOf(module)); });
}

void Run::Keep(const std::string& name, torch::optim::LRScheduler& scheduler) {
  state_->Call([&] { return state_->Keep(name, trainers::KeeperOf(scheduler)); });
}

void Run::Keep(const std::string& name, torch::optim::Optimizer& optimizer) {
  state_->searches_lines |= dynamic_cast<torch::optim::LBFGS*>(&optimizer) != nullptr;
  state_->Call([&] {
    const trainers::Keeper keeper = trainers::KeeperOf(optimizer, name, *state_);
    if (keeper.is_sharded) state_->sharded_optimizers.insert(&optimizer);
    RETURN_IF_ERROR(state_->Keep(name, keeper));
    return state_->Keep(".groups of " + name, trainers::GroupsKeeper(optimizer, state_->model()));
  });
}

void Run::Keep(const std::string& name, std::function<std::string()> save,
               std::function<void(const std::string&)> load) {
  state_->Call([&] { return state_->Keep(name, {std::move(save), std::move(load)}); });
}

StepRange Run::Steps(int64_t count, const StepOptions& options) {
  state_->Call([&] {
    CheckIsKnown(options);
    return state_->Begin({count}, options);
  });
  return StepRange(*state_);
}

void Run::Backward(const at::Tensor& loss) {
  state_->Call([&] { return state_->Backward(loss, std::nullopt, /*last_batch=*/true); });
}

void Run::Backward(const at::Tensor& loss, double weight) {
  state_->Call([&] { return state_->Backward(loss, trainers::LazyNumber{weight}, /*last_batch=*/true); });
}

void Run::Accumulate(const at::Tensor& loss, double weight) {
  state_->Call([&] { return state_->Backward(loss, trainers::LazyNumber{weight}, /*last_batch=*/false); });
}

void Run::Update(torch::optim::Optimizer& optimizer) {
  if (!state_->sharded_optimizers.contains(&optimizer)) return void(optimizer.step());
  state_->Call([&] {
    RETURN_IF_ERROR(state_->BeginUpdate(trainers::ParametersOf(optimizer)));
    optimizer.step();
    return state_->engine().EndUpdate();
  });
}

void Run::Log(const std::string& name, double value) {
  state_->Call([&] { return state_->Log(name, {value}); });
}

Figures Run::Evaluate(int64_t count, int64_t batch_size, const std::function<Figures(const at::Tensor& rows)>& test) {
  Figures means;
  state_->Call([&] {
    ASSIGN_OR_RETURN(means, state_->Evaluate(count, batch_size, test));
    return absl::OkStatus();
  });
  return means;
}

at::Tensor Run::Predict(int64_t count, int64_t batch_size,
                        const std::function<at::Tensor(const at::Tensor& rows)>& predict) {
  at::Tensor outputs;
  state_->Call([&] {
    const auto work = [&predict](const at::Tensor& rows) { return trainers::PackOutputs(predict(rows), rows.numel()); };
    ASSIGN_OR_RETURN(const std::vector<std::string> batches, state_->MapBatches(count, batch_size, work));
    outputs = trainers::JoinOutputs(batches);
    return absl::OkStatus();
  });
  return outputs;
}

void Run::Finish() { state_->Finish(); }

}  // namespace lockstep
