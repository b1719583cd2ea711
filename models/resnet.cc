#include <array>
#include <cmath>

#include "lockstep/layers.h"
#include "models/architectures.h"
#include "models/kernels/draws.h"

namespace lockstep::models {
namespace {

using torch::nn::Module;

struct Shape {
  int64_t inputs, outputs, size, stride;
};

// A convolution and its BatchNorm, registered with `parent` under the two names.
class Unit {
 public:
  Unit(Module& parent, const std::string& convolution, const std::string& norm, Shape shape,
       const ModelOptions& options)
      : convolution_(parent.register_module(
            convolution, std::make_shared<ConvolutionLayer>(shape.inputs, shape.outputs, shape.size, shape.stride))),
        norm_(parent.register_module(norm, std::make_shared<BatchNormLayer>(shape.outputs, options.sync_batchnorm))) {}

  at::Tensor operator()(const at::Tensor& x, Activation activation, const at::Tensor& residual = {}) const {
    return norm_->forward(convolution_->forward(x), activation, residual);
  }

 private:
  std::shared_ptr<ConvolutionLayer> convolution_;
  std::shared_ptr<BatchNormLayer> norm_;
};

class Block : public Module {
 public:
  Block(const std::vector<Shape>& path, int64_t stride, const ModelOptions& options) {
    for (const Shape& shape : path) {
      const std::string number = std::to_string(path_.size() + 1);
      path_.emplace_back(*this, "conv" + number, "bn" + number, shape, options);
    }
    const Shape whole{path.front().inputs, path.back().outputs, 1, stride};
    if (stride != 1 || whole.inputs != whole.outputs) {
      shortcut_.emplace(*register_module("downsample", std::make_shared<Module>()), "0", "1", whole, options);
    }
  }

  at::Tensor forward(const at::Tensor& input) const {
    at::Tensor x = input;
    for (size_t i = 0; i + 1 < path_.size(); ++i) x = path_[i](x, Activation::kRelu);
    return path_.back()(x, Activation::kRelu, shortcut_ ? (*shortcut_)(input, Activation::kNone) : input);
  }

 private:
  std::vector<Unit> path_;
  std::optional<Unit> shortcut_;
};

class ResNet : public Module {
 public:
  ResNet(std::array<int, 4> blocks, bool bottleneck, const ModelOptions& options)
      : stem_(*this, "conv1", "bn1", {options.channels, 64, options.cifar_stem ? 3 : 7, options.cifar_stem ? 1 : 2},
              options),
        pool_(!options.cifar_stem),
        dropout_(options.dropout) {
    int64_t inputs = 64;
    for (int stage = 0; stage < 4; ++stage) {
      const auto layer = register_module("layer" + std::to_string(stage + 1), std::make_shared<Module>());
      const int64_t width = 64 << stage;
      for (int i = 0; i < blocks[stage]; ++i) {
        const int64_t stride = stage > 0 && i == 0 ? 2 : 1;
        const auto path =
            bottleneck ? std::vector<Shape>{{inputs, width, 1, 1}, {width, width, 3, stride}, {width, 4 * width, 1, 1}}
                       : std::vector<Shape>{{inputs, width, 3, stride}, {width, width, 3, 1}};
        blocks_.push_back(layer->register_module(std::to_string(i), std::make_shared<Block>(path, stride, options)));
        inputs = path.back().outputs;
      }
    }
    head_ = register_module("fc", std::make_shared<LinearLayer>(inputs, options.classes));
    RedrawConvolutions();
  }

  at::Tensor forward(const at::Tensor& images) const {
    at::Tensor x = stem_(images, Activation::kRelu);
    if (pool_) x = MaxPool(x, 3, 2, 1);
    for (const auto& block : blocks_) x = block->forward(x);
    return head_->forward(Dropout(AverageOverPixels(x), dropout_, is_training()));
  }

 private:
  // Kaiming normal by fan-out.
  void RedrawConvolutions() {
    const at::NoGradGuard no_grad;
    for (const at::Tensor& weight : parameters()) {
      if (weight.dim() != 4) continue;
      const double deviation = std::sqrt(2.0) / std::sqrt(weight.size(0) * weight.size(2) * weight.size(3));
      weight.copy_(DrawNormal(weight.sizes(), deviation));
    }
  }

  Unit stem_;
  bool pool_;
  double dropout_;
  std::vector<std::shared_ptr<Block>> blocks_;
  std::shared_ptr<LinearLayer> head_;
};

}  // namespace

Model MakeResNet(int depth, const ModelOptions& options) {
  const auto blocks = depth == 18 ? std::array{2, 2, 2, 2} : std::array{3, 4, 6, 3};
  return Model::From(std::make_shared<ResNet>(blocks, depth == 50, options), /*channels_last=*/true);
}

}  // namespace lockstep::models
