#include "lockstep/data_parallel.h"

#include <ATen/ops/linalg_vector_norm.h>
#include <ATen/ops/stack.h>

#include <algorithm>
#include <cmath>

#include "base/packing.h"
#include "base/status.h"
#include "trainers/api/client.h"
#include "trainers/api/optimizer_state.h"
#include "trainers/api/shared_options.h"

namespace lockstep {
namespace {

constexpr int kStepsBetweenComparisons = 100;

Config ConfigOf(const DataParallelOptions& options) {
  Config config;
  trainers::SetSharedOptions(config, options);
  return config;
}

// Fails, naming a rank and a parameter, if that differs from rank 0's by more than rounding on unlike devices explains.
absl::Status CheckSameParameters(const trainers::FlatLayout& layout, trainers::Collectives& collectives) {
  if (collectives.size() == 1) return absl::OkStatus();
  constexpr double kRounding = 1e-4;  // Of a parameter's norm.
  std::vector<at::Tensor> own;
  for (int i = 0; i < layout.size(); ++i) {
    const at::Tensor values = layout.parameter(i).detach();
    own.push_back(at::linalg_vector_norm(values, 2, std::nullopt, false, at::kDouble));
    own.push_back(values.sum(at::kDouble));
  }
  ASSIGN_OR_RETURN(at::Tensor all, collectives.Stack(at::stack(own), "the comparison of parameters"));
  all = all.cpu().view({collectives.size(), layout.size(), 2});
  const auto by_rank = all.accessor<double, 3>();
  for (int rank = 1; rank < collectives.size(); ++rank) {
    for (int i = 0; i < layout.size(); ++i) {
      const auto first = by_rank[0][i], other = by_rank[rank][i];
      const double apart = std::max(std::abs(first[0] - other[0]), std::abs(first[1] - other[1]));
      if (!(apart > kRounding * first[0])) continue;
      return absl::FailedPreconditionError(absl::StrCat(
          "the parameter ", layout.name(i), " of rank ", rank, " differs from rank 0's.\n",
          "After loading a checkpoint on rank 0 only, call BroadcastState(optimizer) on all ranks. Otherwise, see that "
          "all ranks step their optimizers alike."));
    }
  }
  return absl::OkStatus();
}

}  // namespace

// One replica a process, with the user's own random state, so the engine has nothing to do before a forward pass.
class DataParallel::State : public trainers::Client {
 public:
  State(torch::nn::Module& module, Config options) : Client("DataParallel", std::move(options)) {
    config().replicas = job().size();
    Call([&] { return Adopt(trainers::PlacerOf(module), {}, {.users_module = true, .in_run = false}); });
  }

  absl::Status Backward(const at::Tensor& loss) {
    RETURN_IF_ERROR(CheckStillFrozen("Leave it trainable until DataParallel is made, and freeze it afterwards."));
    engine().Backward(loss, {}, /*last_batch=*/true);
    // Ranks tell each other if they have loaded parameters.
    uint8_t none_loaded = !ParametersHaveMoved();
    RETURN_IF_ERROR(engine().FinishStep({&none_loaded, 1}));
    // There is no checkpoint to go back to, so the program must be able to save its module after any failure.
    RETURN_IF_ERROR(group().collectives().Drain());
    engine().PublishGradients();
    const bool compares = steps_++ % kStepsBetweenComparisons == 0 || none_loaded == 0;
    return compares ? CheckSameParameters(engine().layout(), group().collectives()) : absl::OkStatus();
  }

 private:
  // torch::load gives parameters new memory.
  bool ParametersHaveMoved() {
    const trainers::FlatLayout& layout = engine().layout();
    std::vector<const void*> addresses;
    for (int i = 0; i < layout.size(); ++i) addresses.push_back(layout.parameter(i).const_data_ptr());
    std::swap(addresses, addresses_);
    return addresses != addresses_;
  }

  int64_t steps_ = 0;
  std::vector<const void*> addresses_;
};

DataParallel::DataParallel(torch::nn::Module& module, const DataParallelOptions& options)
    : state_(std::make_unique<State>(module, ConfigOf(options))) {}

DataParallel::~DataParallel() { state_->Close(absl::OkStatus); }

int DataParallel::rank() const { return state_->job().rank(); }
int DataParallel::size() const { return state_->job().size(); }
at::Device DataParallel::device() const { return state_->device(); }

at::Tensor DataParallel::Shard(int64_t count, uint64_t seed) const {
  return trainers::ShardTable(count, size(), seed).select(1, rank()).clone(at::MemoryFormat::Contiguous);
}

void DataParallel::Backward(const at::Tensor& loss) {
  state_->Call([&] { return state_->Backward(loss); });
}

void DataParallel::Accumulate(const at::Tensor& loss) {
  state_->Call([&] {
    state_->engine().Backward(loss, {}, /*last_batch=*/false);
    return absl::OkStatus();
  });
}

double DataParallel::Mean(double value) {
  const auto average = [](const std::vector<std::string>& values) {
    double sum = 0;
    for (const std::string& bytes : values) sum += Unpacker(bytes).Take();
    return Packer().Add(sum / values.size()).bytes();
  };
  std::string mean;
  state_->Call([&] {
    ASSIGN_OR_RETURN(mean, state_->job().Combine(Packer().Add(value).bytes(), average));
    return absl::OkStatus();
  });
  return Unpacker(mean).Take();
}

void DataParallel::BroadcastModule() {
  state_->Call([this] { return state_->engine().BroadcastModel(); });
}

void DataParallel::BroadcastState(torch::optim::Optimizer& optimizer) {
  BroadcastModule();
  state_->Call([&] { return trainers::BroadcastOptimizer(optimizer, state_->job()); });
}

void DataParallel::Finish() { state_->Leave(absl::OkStatus); }

}  // namespace lockstep
