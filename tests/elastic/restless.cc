// The whole `lockstep` command, with a test double of a model whose process misbehaves. Its buffers matter to its loss.
//
//   TEST_FAULTS="kill:1:7 wrong:2:30"   What the worker of a local rank does from one of its forward passes on:
//                                       kill, freeze, leave, wrong, or wrong-once. Restarted workers do none.
//   TEST_SLOW_WHILE=FILE                Each forward pass takes some milliseconds while the file exists.

#include <ATen/ops/dropout.h>
#include <ATen/ops/zeros.h>
#include <unistd.h>

#include <csignal>
#include <cstdlib>
#include <random>
#include <sstream>
#include <string>

#include "lockstep/cli.h"
#include "lockstep/layers.h"
#include "lockstep/registry.h"

namespace {

namespace models = lockstep::models;

std::string Variable(const char* name) { return std::getenv(name) != nullptr ? std::getenv(name) : ""; }

// Returns the error to compute with.
double Misbehave() {
  static int calls = 0;
  static std::minstd_rand random(getpid());
  ++calls;
  if (access(Variable("TEST_SLOW_WHILE").c_str(), F_OK) == 0) usleep(random() % 6000);
  if (Variable("LOCKSTEP_RESTARTS") > "0") return 0;
  std::istringstream faults(Variable("TEST_FAULTS"));
  for (std::string kind, rank, call;
       std::getline(faults >> std::ws, kind, ':') && std::getline(faults, rank, ':') && faults >> call;) {
    if (rank != Variable("LOCKSTEP_LOCAL_RANK") || calls < std::stoi(call)) continue;
    if (kind == "wrong") return 1e-3;
    if (calls > std::stoi(call)) continue;
    if (kind == "wrong-once") return 1e-3;
    std::raise(kind == "kill" ? SIGKILL : kind == "freeze" ? SIGSTOP : SIGTERM);
  }
  return 0;
}

class Restless : public torch::nn::Module {
 public:
  explicit Restless(const models::ModelOptions& options)
      : conv_(register_module("conv", std::make_shared<models::ConvolutionLayer>(options.channels, 4, 3, 7))),
        norm_(register_module("norm", std::make_shared<models::BatchNormLayer>(4, options.sync_batchnorm))),
        head_(register_module("head", std::make_shared<models::LinearLayer>(kFeatures, options.classes))) {}

  at::Tensor forward(const at::Tensor& images) {
    at::Tensor features = norm_->forward(conv_->forward(images), models::Activation::kRelu).flatten(1);
    if (is_training()) {
      features = features * (1 + Misbehave());
      average_.mul_(0.9).add_(features.detach().mean(0), 0.1);
    }
    return head_->forward(at::dropout(features - average_, 0.1, is_training()));
  }

 private:
  static constexpr int64_t kFeatures = 64;

  std::shared_ptr<models::ConvolutionLayer> conv_;
  std::shared_ptr<models::BatchNormLayer> norm_;
  std::shared_ptr<models::LinearLayer> head_;
  at::Tensor average_ = register_buffer("average", at::zeros({kFeatures}));
};

}  // namespace

int main(int argc, char** argv) {
  models::RegisterModel("restless", [](const models::ModelOptions& options) {
    return models::Model::From(std::make_shared<Restless>(options), /*channels_last=*/true);
  });
  return lockstep::Main(argc, argv);
}
