// One rank of data_parallel_test.py. It sees only what a user's program does.
//   data_parallel_worker STRATEGY SCENARIO

#include <lockstep/data_parallel.h>
#include <torch/nn/module.h>
#include <torch/optim/sgd.h>
#include <torch/serialize.h>

#include <cstdio>
#include <cstdlib>
#include <sstream>
#include <string>

namespace {

using lockstep::DataParallel;
using lockstep::DataParallelOptions;

// Has one of each awkward kind of parameter.
struct Net : torch::nn::Module {
  explicit Net(int seed, int64_t extra_size = 4) {
    torch::manual_seed(seed);
    tied = register_parameter("tied", torch::randn({4, 4}));
    register_parameter("tied_again", tied);
    frozen = register_parameter("frozen", torch::randn({4}), /*requires_grad=*/false);
    wide = register_parameter("wide", torch::randn({4}, torch::kDouble));
    narrow = register_parameter("narrow", torch::randn({4}).to(torch::kBFloat16));
    transposed = register_parameter("transposed", torch::randn({4, 4}).t());
    sometimes = register_parameter("sometimes", torch::randn({4}));
    never = register_parameter("never", torch::randn({extra_size}));
    seen = register_buffer("seen", torch::randint(100, {1}, torch::kLong));
    average = register_buffer("average", torch::randn({3}));
  }

  at::Tensor Loss(int step, int rank, int batch = 0) {
    seen.add_(rank + 1);
    average.add_(0.5 * rank + 1);
    torch::manual_seed(1000 * step + 10 * rank + batch);
    at::Tensor x = torch::randn({3, 4}).mm(tied).tanh().mm(tied).add(frozen).mm(transposed).tanh();
    if (rank == step && batch == 0) x = x * sometimes;
    return (x * narrow).mean() + (x * wide).square().mean().to(torch::kFloat);
  }

  std::vector<at::Tensor> Trained() const { return {tied, wide, narrow, transposed, sometimes, never}; }

  at::Tensor tied, frozen, wide, narrow, transposed, sometimes, never, seen, average;
};

torch::optim::SGD OptimizerOf(const Net& net) {
  return torch::optim::SGD(net.Trained(), torch::optim::SGDOptions(0.1).momentum(0.9).weight_decay(0.01));
}

void ExpectClose(const at::Tensor& actual, const at::Tensor& expected, const std::string& name) {
  TORCH_CHECK(actual.defined() == expected.defined(), name, " is defined on one side only");
  if (!actual.defined()) return;
  const double tolerance = actual.scalar_type() == torch::kBFloat16 ? 2e-2 : 1e-5;
  TORCH_CHECK(actual.allclose(expected, tolerance, tolerance), name, " is ", actual, ", not ", expected);
}

// Only rank 0 has taken the first step, as if it had loaded a checkpoint.
void TakeStepAlone(Net& net, torch::optim::SGD& optimizer) {
  net.Loss(9, 9).backward();
  optimizer.step();
}

void MatchesOneProcess(const DataParallelOptions& options, int rank) {
  Net net(/*seed=*/rank), alone(/*seed=*/0);
  torch::optim::SGD optimizer = OptimizerOf(net), alone_optimizer = OptimizerOf(alone);
  TakeStepAlone(alone, alone_optimizer);
  if (rank == 0) TakeStepAlone(net, optimizer);
  DataParallel parallel(net, options);
  parallel.BroadcastState(optimizer);
  const int size = parallel.size();
  int64_t seen = alone.seen.item<int64_t>();

  // In the last step no rank uses `sometimes`.
  for (int step = 0; step <= size; ++step) {
    const int batches = 1 + step % 2;
    alone.zero_grad();
    for (Net* each : {&net, &alone}) each->wide.requires_grad_(step != 1);
    for (int other = 0; other < size; ++other) {
      for (int batch = 0; batch < batches; ++batch) (alone.Loss(step, other, batch) / size).backward();
    }
    if (batches == 2) parallel.Accumulate(net.Loss(step, rank, 0));
    parallel.Backward(net.Loss(step, rank, batches - 1));
    for (const auto& item : net.named_parameters()) {
      ExpectClose(item.value().grad(), alone.named_parameters()[item.key()].grad(), "the gradient of " + item.key());
    }
    optimizer.step();
    alone_optimizer.step();
    for (const auto& item : net.named_parameters()) {
      ExpectClose(item.value(), alone.named_parameters()[item.key()], item.key());
      const double sum = item.value().sum(torch::kDouble).item<double>();
      TORCH_CHECK(parallel.Mean(rank == 0 ? sum : 0) == sum / size, item.key(), " differs between ranks");
    }
    // Keeps its coarse rounding from spreading to the others.
    alone.narrow.detach().copy_(net.narrow.detach());
    seen += batches * (options.strategy == "ddp" ? 1 : rank + 1);
    TORCH_CHECK(net.seen.item<int64_t>() == seen, "the buffer is ", net.seen, ", not ", seen);
  }
  parallel.Finish();
  net.Loss(0, 0).backward();
  std::printf("rank %d of %d matches\n", rank, size);
}

void ExpectSameState(const Net& net, const Net& expected) {
  for (const auto& item : net.named_parameters())
    ExpectClose(item.value(), expected.named_parameters()[item.key()], item.key());
  for (const auto& item : net.named_buffers())
    ExpectClose(item.value(), expected.named_buffers()[item.key()], item.key());
}

void Reload(const std::shared_ptr<Net>& from, std::shared_ptr<Net> to) {
  std::stringstream file;
  torch::save(from, file);
  torch::load(to, file);
}

// Under ddp. All ranks load, or only rank 0 does and one of two calls tells the others.
void SavesAndLoads(const DataParallelOptions& options, int rank) {
  const auto net = std::make_shared<Net>(/*seed=*/0), copy = std::make_shared<Net>(/*seed=*/1);
  torch::optim::SGD optimizer = OptimizerOf(*net);
  DataParallel parallel(*net, options);
  parallel.Backward(net->Loss(0, rank));
  Reload(net, copy);
  ExpectSameState(*copy, *net);

  for (const std::string loader : {"all", "module", "state"}) {
    const auto saved = std::make_shared<Net>(/*seed=*/loader.size());
    if (rank == 0 || loader == "all") Reload(saved, net);
    if (loader == "module") parallel.BroadcastModule();
    if (loader == "state") parallel.BroadcastState(optimizer);
    parallel.Backward(net->Loss(1, rank));
    saved->Loss(1, /*rank=*/0);
    ExpectSameState(*net, *saved);
    TORCH_CHECK(net->tied.grad().defined(), "a loaded parameter gets no gradient");
  }
  std::printf("rank %d saves and loads\n", rank);
  parallel.Finish();
}

// Rank 1 strays in the way that `scenario` names.
void Strays(const DataParallelOptions& options, int rank, const std::string& scenario) {
  const auto shared = std::make_shared<Net>(/*seed=*/0, rank == 1 && scenario == "shape" ? 5 : 4);
  Net& net = *shared;
  DataParallel parallel(net, options);
  if (rank == 1 && scenario == "edit") net.wide.detach().add_(0.01);
  parallel.Backward(net.Loss(0, rank));
  if (rank == 1 && scenario == "load") Reload(std::make_shared<Net>(/*seed=*/1), shared);
  if (rank == 1 && scenario == "plain") net.Loss(1, rank).backward();
  if (rank == 1 && scenario == "thaw") net.frozen.requires_grad_(true);
  if (scenario == "second") DataParallel(net, options).Finish();
  if (rank != 1 || scenario == "thaw" || scenario == "load") parallel.Backward(net.Loss(1, rank));
  if (rank == 1 && scenario == "return") return;
  if (rank == 1 && scenario == "exit") std::exit(0);
  if (scenario == "mean") parallel.Mean(1);
  parallel.Finish();
}

}  // namespace

int main(int /*argc*/, char** argv) try {
  // Small buckets, so that some leave while backward runs.
  const DataParallelOptions options{.strategy = argv[1], .bucket_mb = 1e-4};
  const char* rank = std::getenv("LOCKSTEP_RANK");
  TORCH_CHECK(rank != nullptr, "start this with `lockstep launch`");
  if (argv[2] == std::string("match")) {
    MatchesOneProcess(options, std::stoi(rank));
  } else if (argv[2] == std::string("save")) {
    SavesAndLoads(options, std::stoi(rank));
  } else {
    Strays(options, std::stoi(rank), argv[2]);
  }
} catch (const c10::Error& error) {
  std::fprintf(stderr, "error: %s\n", error.what_without_backtrace());
  return 1;
} catch (const std::exception& error) {
  std::fprintf(stderr, "error: %s\n", error.what());
  return 1;
}
