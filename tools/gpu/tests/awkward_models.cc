// The `lockstep` command with models that are awkward on a GPU, and some with faults planted for the double to catch.
#include <ATen/ops/adaptive_avg_pool2d.h>
#include <ATen/ops/rand.h>
#include <c10/core/StreamGuard.h>
#include <c10/core/impl/VirtualGuardImpl.h>

#include <cstdio>

#include "lockstep/cli.h"
#include "lockstep/layers.h"
#include "lockstep/registry.h"

namespace lockstep {
namespace {

using Twist = std::function<at::Tensor(const at::Tensor& maps)>;

// For 28x28 images. `twist` goes between its two layers, in training.
struct Net : torch::nn::Module {
  explicit Net(Twist twist)
      : twist(std::move(twist)),
        convolution(register_module("convolution", std::make_shared<models::ConvolutionLayer>(1, 4, 3, 4))),
        head(register_module("head", std::make_shared<models::LinearLayer>(4 * 7 * 7, 10))) {}

  at::Tensor forward(const at::Tensor& images) const {
    const at::Tensor maps = convolution->forward(images);
    return head->forward((is_training() ? twist(maps) : maps).flatten(1));
  }

  Twist twist;
  std::shared_ptr<models::ConvolutionLayer> convolution;
  std::shared_ptr<models::LinearLayer> head;
};

void Register(const std::string& name, const Twist& twist) {
  models::RegisterModel(name, [twist](const models::ModelOptions&) {
    return models::Model::From(std::make_shared<Net>(twist), /*channels_last=*/true);
  });
}

void RegisterAll() {
  Register("plain", [](const at::Tensor& maps) { return maps; });
  Register("draws_on_cpu", [](const at::Tensor& maps) { return maps.mul(at::rand({})); });
  Register("reads_a_value", [](const at::Tensor& maps) { return maps.div(maps.max().item()); });
  Register("not_deterministic",
           [](const at::Tensor& maps) { return maps.add(at::adaptive_avg_pool2d(maps, {2, 2}).mean()); });
  Register("tells_layout", [](const at::Tensor& maps) {
    std::puts(maps.is_contiguous() ? "channels-first" : "channels-last");
    return maps;
  });

  Register("touches_device_memory", [](const at::Tensor& maps) { return maps.mul(*maps.const_data_ptr<float>()); });
  Register("forgets_an_event", [](const at::Tensor& maps) {
    const c10::StreamGuard elsewhere(c10::impl::VirtualGuardImpl(at::kCUDA).getStreamFromGlobalPool(maps.device()));
    return maps.mul(2);
  });
  Register("mixes_devices", [](const at::Tensor& maps) { return maps.add(maps.to(at::Device(at::kCUDA, 1))); });
}

}  // namespace
}  // namespace lockstep

int main(int argc, char** argv) {
  lockstep::RegisterAll();
  return lockstep::Main(argc, argv);
}
