// A training loop of your own, made data-parallel by the lines marked "Lockstep".
//
//   lockstep launch --nproc-per-node=3 -- ./own_loop [ddp|horovod]

#include <lockstep/data_parallel.h>
#include <torch/nn/modules/batchnorm.h>
#include <torch/nn/modules/conv.h>
#include <torch/nn/modules/linear.h>
#include <torch/optim/adam.h>

#include <cstdio>

struct Net : torch::nn::Module {
  torch::Tensor forward(const torch::Tensor& images) { return head(norm(conv(images)).relu().flatten(1)); }

  torch::nn::Conv2d conv = register_module("conv", torch::nn::Conv2d(torch::nn::Conv2dOptions(1, 4, 3).bias(false)));
  torch::nn::BatchNorm2d norm = register_module("norm", torch::nn::BatchNorm2d(4));
  torch::nn::Linear head = register_module("head", torch::nn::Linear(4 * 6 * 6, 4));
};

int main(int argc, char** argv) try {
  torch::manual_seed(0);
  // The task: which quarter of a noisy image is the brightest?
  const torch::Tensor images = torch::randn({1000, 1, 8, 8});
  const torch::Tensor labels = torch::avg_pool2d(images, 4).flatten(1).argmax(1);
  Net net;
  torch::optim::Adam optimizer(net.parameters(), 0.01);

  lockstep::DataParallel parallel(net, {.strategy = argc > 1 ? argv[1] : "ddp"});  // Lockstep
  for (int epoch = 0; epoch < 5; ++epoch) {
    const torch::Tensor shard = parallel.Shard(images.size(0), epoch);  // Lockstep
    double total = 0;
    for (const torch::Tensor& rows : shard.split(32)) {
      const torch::Tensor loss =
          torch::cross_entropy_loss(net.forward(images.index_select(0, rows)), labels.index_select(0, rows));
      parallel.Backward(loss);  // Lockstep, in place of zero_grad() and backward()
      optimizer.step();
      total += loss.item<double>() * rows.size(0);
    }
    const double mean = parallel.Mean(total / shard.size(0));  // Lockstep
    if (parallel.rank() == 0) std::printf("epoch %d loss %.9f\n", epoch + 1, mean);
  }
  parallel.Finish();  // Lockstep
} catch (const lockstep::Error& error) {
  std::fprintf(stderr, "error: %s\n", error.what());
  return 1;
}
