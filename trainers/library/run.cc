#include "lockstep/run.h"

#include "base/status.h"
#include "trainers/library/run_state.h"

namespace lockstep {

internal::Cursor<Step> Step::begin() {
  run_->Call([this] { return run_->BeginPass(); });
  return ++internal::Cursor<Step>(this);
}

const at::Tensor& Step::Current() const { return run_->rows(); }
bool Step::Next() { return run_->NextReplica(); }
int64_t Step::index() const { return epoch() * run_->steps_per_epoch() + run_->position().step; }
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

Run::Run(torch::nn::Module& module, torch::optim::Optimizer& optimizer, const RunOptions& options)
    : state_(std::make_unique<internal::RunState>(module, optimizer, options)) {}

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
  state_->Call([&] { return state_->KeepOptimizer(name, optimizer); });
}

void Run::Keep(const std::string& name, std::function<std::string()> save,
               std::function<void(const std::string&)> load) {
  state_->Call([&] { return state_->Keep(name, {std::move(save), std::move(load)}); });
}

StepRange Run::Steps(int64_t count, const StepOptions& options) {
  state_->Call([&] { return state_->Begin(count, options); });
  return StepRange(*state_);
}

void Run::Backward(const at::Tensor& loss) {
  state_->Call([&] { return state_->Backward(loss, std::nullopt, /*last_batch=*/true); });
}

void Run::Backward(const at::Tensor& loss, double weight) {
  state_->Call([&] { return state_->Backward(loss, weight, /*last_batch=*/true); });
}

void Run::Accumulate(const at::Tensor& loss, double weight) {
  state_->Call([&] { return state_->Backward(loss, weight, /*last_batch=*/false); });
}

void Run::Log(const std::string& name, double value) {
  state_->Call([&] { return state_->Log(name, value); });
}

Figures Run::Evaluate(int64_t count, int64_t batch_size, const std::function<Figures(const at::Tensor& rows)>& test) {
  Figures means;
  state_->Call([&] {
    ASSIGN_OR_RETURN(means, state_->Evaluate(count, batch_size, test));
    return absl::OkStatus();
  });
  return means;
}

void Run::Finish() {
  state_->Leave([this] { return state_->Finish(); });
}

}  // namespace lockstep
