// The whole `lockstep` command, with one more model.
//
//   ./own_model train own_model.toml
//   ./own_model study own_model_study.toml

#include <lockstep/cli.h>
#include <lockstep/layers.h>
#include <lockstep/registry.h>

namespace models = lockstep::models;

// Any torch::nn::Module will do. Lockstep's layers are faster on a CPU, and can synchronize BatchNorm.
class SmallNet : public torch::nn::Module {
 public:
  explicit SmallNet(const models::ModelOptions& options)
      : conv_(register_module("conv", std::make_shared<models::ConvolutionLayer>(options.channels, kWidth, 5, 4))),
        norm_(register_module("norm", std::make_shared<models::BatchNormLayer>(kWidth, options.sync_batchnorm))),
        head_(register_module("head",
                              std::make_shared<models::LinearLayer>(
                                  kWidth * ((options.height + 3) / 4) * ((options.width + 3) / 4), options.classes))) {}

  at::Tensor forward(const at::Tensor& images) {
    return head_->forward(norm_->forward(conv_->forward(images), models::Activation::kRelu).flatten(1));
  }

 private:
  static constexpr int64_t kWidth = 8;

  std::shared_ptr<models::ConvolutionLayer> conv_;
  std::shared_ptr<models::BatchNormLayer> norm_;
  std::shared_ptr<models::LinearLayer> head_;
};

int main(int argc, char** argv) {
  models::RegisterModel("small_net", [](const models::ModelOptions& options) {
    return models::Model::From(std::make_shared<SmallNet>(options), /*channels_last=*/true);
  });
  return lockstep::Main(argc, argv);
}
