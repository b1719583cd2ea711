// Fits a function of eight numbers with lockstep::Run. Any number of processes up to four gives the same bits, and the
// same command goes on after a kill.
//
//   lockstep launch --nproc-per-node=2 -- ./regression runs/regression [EPOCHS [DROPOUT]]

#include <lockstep/run.h>
#include <torch/nn/modules/batchnorm.h>
#include <torch/nn/modules/linear.h>
#include <torch/optim/schedulers/step_lr.h>
#include <torch/optim/sgd.h>

#include <cstdio>
#include <string>

struct Net : torch::nn::Module {
  explicit Net(double dropout) : dropout(dropout) {}
  torch::Tensor forward(const torch::Tensor& x) {
    return output(torch::dropout(norm(hidden(x)).tanh(), dropout, is_training())).squeeze(1);
  }

  double dropout;
  torch::nn::Linear hidden = register_module("hidden", torch::nn::Linear(torch::nn::LinearOptions(8, 32).bias(false)));
  torch::nn::BatchNorm1d norm = register_module("norm", torch::nn::BatchNorm1d(32));
  torch::nn::Linear output = register_module("output", torch::nn::Linear(32, 1));
};

int main(int argc, char** argv) try {
  if (argc < 2) throw std::invalid_argument("usage: regression OUT [EPOCHS [DROPOUT]]");
  const int64_t epochs = argc > 2 ? std::stol(argv[2]) : 10;
  const std::string dropout = argc > 3 ? argv[3] : "0.1";

  constexpr int64_t kTrain = 4000, kTest = 1000;
  torch::manual_seed(0);
  const torch::Tensor x = torch::randn({kTrain + kTest, 8});
  const torch::Tensor y = x.select(1, 0).sin() + 0.5 * x.select(1, 1) * x.select(1, 2);
  Net net(std::stod(dropout));
  const auto loss_of = [&](const torch::Tensor& rows) {
    return torch::mse_loss(net.forward(x.index_select(0, rows)), y.index_select(0, rows));
  };
  torch::optim::SGD optimizer(net.parameters(), torch::optim::SGDOptions(0.05).momentum(0.9));
  torch::optim::StepLR scheduler(optimizer, /*step_size=*/4, /*gamma=*/0.5);

  lockstep::Run run(net, optimizer,
                    {.replicas = 4, .out = argv[1], .checkpoint_every = 20, .settings = {{"dropout", dropout}}});
  run.Keep("scheduler", scheduler);
  for (lockstep::Step& step : run.Steps(kTrain, {.batch_size = 32, .epochs = epochs})) {
    for (const torch::Tensor& rows : step) run.Backward(loss_of(rows));
    optimizer.step();
    if (!step.ends_epoch()) continue;
    scheduler.step();
    run.Evaluate(kTest, 300, [&](const torch::Tensor& rows) {
      return lockstep::Figures{{"test_loss", loss_of(rows + kTrain).item<double>()}};
    });
  }
  run.Finish();
} catch (const std::exception& error) {
  std::fprintf(stderr, "error: %s\n", error.what());
  return 1;
}
