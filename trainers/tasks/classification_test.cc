// The task and the engine against plain single-process calculations with LibTorch's own modules and optimizers.

#include "trainers/tasks/classification.h"

#include <ATen/ops/cat.h>
#include <ATen/ops/cross_entropy_loss.h>
#include <ATen/ops/ones.h>
#include <torch/nn/utils/clip_grad.h>
#include <torch/optim/adamw.h>
#include <torch/optim/sgd.h>

#include <random>

#include "base/testing.h"
#include "comm/testing/ranks.h"
#include "data/sampler.h"
#include "lockstep/layers.h"
#include "lockstep/registry.h"
#include "models/make_model.h"
#include "trainers/checkpoint/state.h"

namespace lockstep::trainers {
namespace {

using models::Model;
using testing::Each;

data::Dataset RandomData() {
  std::mt19937 random(3);  // NOLINT(bugprone-random-generator-seed)
  data::Dataset dataset{.train = {46, 4, 4, 3}, .test = {601, 4, 4, 3}, .classes = 3};
  for (data::Split* split : {&dataset.train, &dataset.test}) {
    for (int64_t i = 0; i < split->count * split->image_bytes(); ++i) split->pixels.push_back(random());
    for (int64_t i = 0; i < split->count; ++i) split->labels.push_back(random() % 3);
  }
  return dataset;
}
const data::Dataset kData = RandomData();

struct Net : torch::nn::Module {
  explicit Net(const models::ModelOptions& options)
      : convolution(register_module("convolution", std::make_shared<models::ConvolutionLayer>(3, 4, 3))),
        norm(register_module("norm", std::make_shared<models::BatchNormLayer>(4, options.sync_batchnorm))),
        head(register_module("head", std::make_shared<models::LinearLayer>(64, 3))) {}
  at::Tensor forward(const at::Tensor& x) const {
    return head->forward(norm->forward(convolution->forward(x)).tanh().flatten(1));
  }

  std::shared_ptr<models::ConvolutionLayer> convolution;
  std::shared_ptr<models::BatchNormLayer> norm;
  std::shared_ptr<models::LinearLayer> head;
};

// Ranks that are threads share LibTorch's generator.
Model NewModel(const std::string& name, const models::ReplicaGather& gather = {}, double dropout = 0) {
  static std::mutex mutex;
  const std::lock_guard lock(mutex);
  models::RegisterModel("net",
                        [](const models::ModelOptions& o) { return Model::From(std::make_shared<Net>(o), true); });
  return models::MakeModel(name, {3, 4, 4, 3, 8, false, dropout, gather}, 0, at::kCPU).value();
}

Config ConfigFor(int64_t replicas) { return {.replicas = replicas, .batch_size = 5, .epochs = 2, .lr = 0.05}; }

at::Tensor Joined(const std::vector<models::NamedTensor>& state) {
  std::vector<at::Tensor> parts;
  for (const auto& [name, tensor] : state) parts.push_back(tensor.detach().flatten().to(at::kFloat));
  return at::cat(parts);
}

absl::Status RunEpochs(Classification& task) {
  RETURN_IF_ERROR(task.BroadcastState());
  for (int epoch = 0; epoch < 2; ++epoch) {
    for (int64_t step = 0; step < task.plan().steps(); ++step) RETURN_IF_ERROR(task.Step({epoch, step}).status());
  }
  return absl::OkStatus();
}

using Inspect = std::function<absl::Status(Classification&, comm::Job&)>;

// Rank 0's weights and buffers after two epochs.
at::Tensor Train(const std::string& name, const Config& config, int processes, const Inspect& inspect = {},
                 const Classification::GraphMaker& new_graph = {}) {
  at::Tensor result;
  const auto rank_body = [&](comm::Job& job, comm::Communicator& communicator) {
    Collectives collectives(communicator, at::kCPU);
    const models::ReplicaGather gather = [&](const at::Tensor& value) {
      return collectives.Stack(value, "statistics").value();
    };
    const Model model = NewModel(name, config.sync_batchnorm ? gather : nullptr, config.dropout);
    model.parameters[0].tensor.detach().add_(job.rank());  // The first broadcast must undo this.
    Classification task(config, model, kData, collectives, nullptr, new_graph);
    RETURN_IF_ERROR(RunEpochs(task));
    if (job.rank() == 0) result = Joined(model.State());
    return inspect ? inspect(task, job) : absl::OkStatus();
  };
  EXPECT_THAT(comm::RunRanks(processes, rank_body), Each(absl::OkStatus()));
  return result;
}

// The same, with all replicas' samples in one batch.
at::Tensor TrainPlainly(const std::string& name, const Config& config) {
  const Model model = NewModel(name);
  std::vector<at::Tensor> parameters;
  for (const auto& [key, tensor] : model.parameters) parameters.push_back(tensor);
  std::unique_ptr<torch::optim::Optimizer> optimizer;
  if (config.optimizer == "adamw") {
    optimizer = std::make_unique<torch::optim::AdamW>(
        parameters, torch::optim::AdamWOptions().betas({config.beta1, config.beta2}).weight_decay(config.weight_decay));
  } else {
    optimizer = std::make_unique<torch::optim::SGD>(parameters, torch::optim::SGDOptions(0)
                                                                    .momentum(config.momentum)
                                                                    .nesterov(config.nesterov)
                                                                    .weight_decay(config.weight_decay));
  }
  data::Batches batches(kData, {}, at::kCPU);
  const int replicas = config.replicas;
  const EpochPlan plan = PlanOf(config, kData.train.count);
  for (int64_t step = 0, steps = plan.steps(); step < 2 * steps; ++step) {
    batches.BeginEpoch(data::EpochOrder(kData.train.count, replicas, step / steps), 1, 0, 0);
    optimizer->zero_grad();
    const std::vector<BatchRange> ranges = plan.BatchesOf(step % steps);
    for (const BatchRange& range : ranges) {
      const data::Batch batch = batches.Train(0, range.first * replicas, range.count * replicas);
      at::cross_entropy_loss(model.forward(batch.images), batch.labels).div(std::ssize(ranges)).backward();
    }
    if (config.clip_norm > 0) torch::nn::utils::clip_grad_norm_(parameters, config.clip_norm);
    optimizer->param_groups()[0].options().set_lr(LearningRateAt(config, step, steps));
    optimizer->step();
  }
  return Joined(model.State());
}

double Distance(const at::Tensor& a, const at::Tensor& b) { return a.sub(b).abs().max().item<double>(); }

TEST(Classification, MatchesLibTorchsOptimizersWithAccumulationClippingAndSchedules) {
  const Config optimizers[] = {{},
                               {.momentum = 0.9, .weight_decay = 0.01},
                               {.momentum = 0.8, .nesterov = true, .clip_norm = 0.1},
                               {.optimizer = "adamw", .weight_decay = 0.1, .beta1 = 0.8, .clip_norm = 0.3}};
  for (int i = 0; i < 8; ++i) {
    Config config = optimizers[i / 2];
    config.replicas = 3;
    config.batch_size = 5;
    config.accumulate = 1 + i % 3;
    config.epochs = 2;
    config.lr = 0.02;
    config.scale_lr = true;
    config.warmup_epochs = 1;
    config.schedule = "cosine";
    config.strategy = i % 2 == 1 ? "horovod" : "ddp";
    EXPECT_LT(Distance(Train("mlp", config, 2), TrainPlainly("mlp", config)), 2e-5) << i;
  }
}

TEST(Classification, SynchronizedBatchNormIsBatchNormOverAllReplicas) {
  Config config = ConfigFor(3);
  config.momentum = 0.9;
  config.weight_decay = 0.01;
  const at::Tensor want = TrainPlainly("net", config);
  EXPECT_GT(Distance(Train("net", config, 3), want), 1e-3);
  config.sync_batchnorm = true;
  const at::Tensor ddp = Train("net", config, 3);
  EXPECT_LT(Distance(ddp, want), 2e-5);
  config.strategy = "horovod";
  EXPECT_TRUE(Train("net", config, 3).equal(ddp));
}

// On a 1x1 map a 3x3 kernel's corner sees only padding.
TEST(Classification, ASkippedTapStillDecays) {
  const at::Tensor weight = at::ones({2, 2, 3, 3}).contiguous(at::MemoryFormat::ChannelsLast).requires_grad_();
  const FlatLayout layout({{"weight", weight}});
  Accumulator accumulator(layout, WalkLeaves({0, 1}, 1), false, [](int) {});
  Optimizer optimizer(layout, accumulator.mean(), {.momentum = 0.5, .weight_decay = 0.5});
  optimizer.SetLearningRate(0.5);
  for (int step = 0; step < 2; ++step) {
    accumulator.mean()[0].fill_(7);  // What an earlier step left must not show through.
    accumulator.Backward(models::Convolve(weight.new_ones({1, 2, 1, 1}), weight, 1, 1).sum(), {}, true);
    optimizer.Step();
  }
  EXPECT_EQ(weight[0][0][0][0].item<float>(), 0.4375);  // 1 - 0.5 * 0.5, less 0.5 * (0.5 * 0.5 + 0.5 * 0.75).
}

TEST(Classification, DdpSharesBuffersAndHorovodKeepsThemApart) {
  for (const bool horovod : {false, true}) {
    Config config = ConfigFor(2);
    config.strategy = horovod ? "horovod" : "ddp";
    Train("net", config, 1, [&](Classification& task, comm::Job&) {
      const std::vector<models::NamedTensor> state = task.engine().ReplicaState();
      EXPECT_EQ(state[5].name, "replica/1/norm.num_batches_tracked");
      state[5].tensor.fill_(1000);
      RETURN_IF_ERROR(task.Step({}).status());
      EXPECT_EQ(state[5].tensor.item<int64_t>(), horovod ? 1001 : 11);
      return absl::OkStatus();
    });
  }
}

TEST(Classification, EvaluationCountsEachImageOnceOnAnyNumberOfProcesses) {
  std::vector<Score> scores;
  for (int processes = 1; processes <= 4; ++processes) {
    Config config = ConfigFor(4);
    config.strategy = "horovod";
    const at::Tensor state = Train("net", config, processes, [&](Classification& task, comm::Job& job) {
      ASSIGN_OR_RETURN(const Score score, task.Evaluate(job));
      if (job.rank() == processes - 1) scores.push_back(score);
      return absl::OkStatus();
    });
    const Model model = NewModel("net");
    for (int64_t offset = 0; const auto& [name, tensor] : model.State()) {
      tensor.detach().copy_(
          state.narrow(0, std::exchange(offset, offset + tensor.numel()), tensor.numel()).view(tensor.sizes()));
    }
    model.set_training(false);
    data::Batches batches(kData, {}, at::kCPU);
    const data::Batch all = batches.Test(0, 601);
    const at::Tensor logits = model.forward(all.images);
    EXPECT_EQ(scores.back().accuracy, logits.argmax(1).eq(all.labels).sum().item<double>() / 601);
    EXPECT_NEAR(scores.back().loss, at::cross_entropy_loss(logits, all.labels).item<double>(), 1e-5);
    EXPECT_EQ(scores.back().loss, scores[0].loss);
  }
}

TEST(Classification, HalfPrecisionsStayCloseAndAgreeOnAnyPlacement) {
  for (const char* precision : {"fp16", "bf16"}) {
    Config config = ConfigFor(3);
    const at::Tensor exact = Train("mlp", config, 1);
    config.precision = precision;
    const at::Tensor rough = Train("mlp", config, 1);
    EXPECT_THAT(Distance(rough, exact), testing::AllOf(testing::Gt(0), testing::Lt(0.03)));
    EXPECT_TRUE(Train("mlp", config, 3).equal(rough));
  }
}

TEST(Optimizer, AnOverflowOnlyHalvesTheLossScale) {
  for (const bool adamw : {false, true}) {
    const FlatLayout layout(NewModel("mlp").parameters);
    const Flat gradients = layout.Zeros();
    Optimizer optimizer(layout, gradients,
                        {.optimizer = adamw ? "adamw" : "sgd",
                         .momentum = 0.9,
                         .weight_decay = 0.1,
                         .clip_norm = 1,
                         .precision = "fp16"});
    optimizer.SetLearningRate(0.1);
    const at::Tensor before = optimizer.weights()[0].clone();
    gradients[0].fill_(1)[5].fill_(INFINITY);
    optimizer.Step();
    EXPECT_TRUE(optimizer.weights()[0].equal(before));
    EXPECT_EQ(optimizer.loss_scale().item<float>(), 32768);
    EXPECT_EQ(Joined(optimizer.NamedState()).sum().item<float>(), 32768);
    gradients[0].fill_(1);
    optimizer.Step();
    EXPECT_FALSE(optimizer.weights()[0].equal(before));
  }
}

// In the first of three steps only the first of three replicas uses `rare`, and in the second none does.
TEST(Optimizer, LeavesAParameterThatNoReplicaUsedAsLibTorchsDo) {
  const auto parameters = [] {
    std::vector<models::NamedTensor> all;
    for (const char* name : {"never", "rare", "always"}) all.push_back({name, at::ones({3}).requires_grad_()});
    return all;
  };
  const auto loss = [](const std::vector<models::NamedTensor>& all, int step, int replica) {
    const at::Tensor always = all[2].tensor.square().sum();
    return step == 2 || step + replica == 0 ? always.add(all[1].tensor.exp().sum()) : always;
  };
  for (const bool adamw : {false, true}) {
    const auto plain = parameters();
    const std::vector<at::Tensor> tensors = {plain[0].tensor, plain[1].tensor, plain[2].tensor};
    torch::optim::AdamW plain_adamw(tensors, torch::optim::AdamWOptions(0.125).weight_decay(0.5));
    torch::optim::SGD plain_sgd(tensors, torch::optim::SGDOptions(0.125).momentum(0.9).weight_decay(0.5));
    for (int step = 0; step < 3; ++step) {
      plain_sgd.zero_grad();
      for (int replica = 0; replica < 3; ++replica) loss(plain, step, replica).div(3).backward();
      adamw ? plain_adamw.step() : plain_sgd.step();
    }
    const auto rank_body = [&](comm::Job&, comm::Communicator& communicator) {
      const Model model{.parameters = parameters()};
      const auto& own = model.parameters;
      const Config config{.replicas = 3, .optimizer = adamw ? "adamw" : "sgd", .momentum = 0.9, .weight_decay = 0.5};
      Collectives collectives(communicator, at::kCPU);
      Engine engine(model, config, collectives, {});
      Optimizer optimizer(engine.layout(), engine.gradients(), config, /*may_skip=*/true);
      optimizer.SetLearningRate(0.125);
      for (int step = 0; step < 3; ++step) {
        engine.BeginStep({0, step});
        for (int replica = 0; replica < engine.replicas().size(); ++replica) {
          engine.BeginReplica(replica);
          engine.Backward(loss(own, step, engine.replicas()[replica]), {}, true);
        }
        RETURN_IF_ERROR(engine.FinishStep());
        optimizer.Step(engine.unused());
      }
      EXPECT_TRUE(own[0].tensor.equal(at::ones({3})));
      EXPECT_LT(Distance(Joined(own), Joined(plain)), 1e-6);
      return absl::OkStatus();
    };
    for (const int processes : {1, 2, 3}) EXPECT_THAT(comm::RunRanks(processes, rank_body), Each(absl::OkStatus()));
    EXPECT_THAT(comm::RunRanks(3, rank_body, comm::TestMemory::kCuda), Each(absl::OkStatus()));
  }
}

// A test double for a CUDA graph. A replay runs the recorded calls again, so they see only what they saw when recorded.
class FakeGraph final : public StepGraph {
 public:
  explicit FakeGraph(int& replays) : replays_(replays) {}
  absl::Status Record(std::function<absl::Status()> enqueue) override {
    return enqueue_ = std::move(enqueue), absl::OkStatus();
  }
  void DrawFrom(int source) override { SeedGenerators(at::kCPU, seeds_.at(source)); }
  void Seed(int source, uint64_t seed) override { seeds_[source] = seed; }
  absl::Status Replay() override { return ++replays_, enqueue_(); }

 private:
  int& replays_;
  std::function<absl::Status()> enqueue_;
  std::map<int, uint64_t> seeds_;
};

TEST(Classification, ReplayedStepsSeeLiveBatchesRatesAndSeeds) {
  Config config = ConfigFor(2);
  config.warmup_epochs = 2;
  config.dropout = 0.5;
  const at::Tensor plain = Train("mlp", config, 1);
  int replays = 0;
  config.cuda_graph = true;
  const auto new_graph = [&](c10::Device, int) { return std::make_unique<FakeGraph>(replays); };
  EXPECT_TRUE(Train("mlp", config, 1, {}, new_graph).equal(plain));
  EXPECT_EQ(replays, 5);  // Of ten steps, three warm up and two are short.
}

TEST(Classification, ARankThatHasDriftedIsNamed) {
  Train("mlp", ConfigFor(3), 3, [](Classification& task, comm::Job& job) {
    EXPECT_OK(CheckForDrift(task.engine(), job));
    if (job.rank() == 0) task.engine().model().parameters[0].tensor.detach()[0][9].add_(1e-6);
    EXPECT_THAT(CheckForDrift(task.engine(), job),
                testing::AllOf(FailsWith("the weights of rank 0 ("), FailsWith("those of rank 1")));
    return absl::OkStatus();
  });
}

// The values of PyTorch's StepLR(2, 0.1), CosineAnnealingLR(4) and LinearLR.
TEST(Schedule, GivesPyTorchsRates) {
  const auto rates = [](const Config& config) {
    std::vector<double> result;
    for (int step = 0; step < 4; ++step) result.push_back(LearningRateAt(config, step, 1));
    return result;
  };
  const auto near = [](const std::vector<double>& values) {
    return testing::Pointwise(testing::DoubleNear(1e-12), values);
  };
  EXPECT_THAT(rates({.lr = 1, .schedule = "step", .decay_every = 2}), near({1, 1, 0.1, 0.1}));
  EXPECT_THAT(rates({.epochs = 4, .lr = 1, .schedule = "cosine"}),
              near({1, 0.8535533905932737, 0.5, 0.14644660940672627}));
  EXPECT_THAT(rates({.replicas = 4, .lr = 1, .scale_lr = true, .warmup_epochs = 3}), near({2, 3, 4, 4}));
  EXPECT_THAT(rates({.lr = 1, .warmup_epochs = 2}), near({0.5, 1, 1, 1}));
}

}  // namespace
}  // namespace lockstep::trainers
