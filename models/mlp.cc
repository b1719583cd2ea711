#include "lockstep/layers.h"
#include "models/architectures.h"

namespace lockstep::models {
namespace {

class Mlp : public torch::nn::Module {
 public:
  // The names are the layers' places in PyTorch's Sequential.
  explicit Mlp(const ModelOptions& options)
      : hidden_(register_module(
            "1", std::make_shared<LinearLayer>(options.channels * options.height * options.width, options.hidden))),
        output_(register_module("3", std::make_shared<LinearLayer>(options.hidden, options.classes))),
        dropout_(options.dropout) {}

  at::Tensor forward(const at::Tensor& images) const {
    return output_->forward(Dropout(hidden_->forward(images.flatten(1), Activation::kRelu), dropout_, is_training()));
  }

 private:
  std::shared_ptr<LinearLayer> hidden_, output_;
  double dropout_;
};

}  // namespace

Model MakeMlp(const ModelOptions& options) {
  return Model::From(std::make_shared<Mlp>(options), /*channels_last=*/true);
}

}  // namespace lockstep::models
