#include <ATen/ops/arange.h>
#include <ATen/ops/cross_entropy_loss.h>
#include <ATen/ops/randn.h>

#include <map>

#include "absl/strings/str_join.h"
#include "base/files.h"
#include "base/sha256.h"
#include "base/testing.h"
#include "models/io/weights.h"
#include "models/make_model.h"
#include "models/portability.h"
#include "models/torch_errors.h"

namespace lockstep::models {
namespace {

using testing::AllOf;

std::map<std::string, at::Tensor> ByName(const Model& model) {
  std::map<std::string, at::Tensor> state;
  for (const auto& [name, tensor] : model.State()) state[name] = tensor.detach();
  return state;
}

Model Mlp(int64_t classes, int64_t hidden = 128, uint64_t seed = 0) {
  return MakeModel("mlp", {.classes = classes, .hidden = hidden}, seed, at::kCPU).value();
}

// From torchvision 0.25 after torch.manual_seed(0): a digest of the state dict's names and shapes, three weights, and
// the loss of the next randn(4, 3, 32, 32) against the labels 0 to 3.
TEST(ResNet, HasTorchvisionsNamesShapesWeightsAndLoss) {
  const struct {
    const char *name, *digest;
    double first, middle, last, loss;
  } cases[] = {{"resnet18", "501d2f2cf7688741", 0.0075287749, -0.0012728667, 0.0418707579, 7.0716629},
               {"resnet34", "3fb7239a87628054", 0.0056442861, 0.0166581012, -0.0282029472, 7.0533838},
               {"resnet50", "2cddcda8faee234a", 0.0245902371, -0.0159719847, -0.0115170954, 7.6266270}};
  for (const auto& want : cases) {
    ASSERT_OK_AND_ASSIGN(const Model model, MakeModel(want.name, {.channels = 3, .classes = 1000}, 0, at::kCPU));
    auto state = ByName(model);
    Sha256 digest;
    for (const auto& [name, tensor] : state)
      digest.Add(absl::StrCat(name, " ", absl::StrJoin(tensor.sizes(), ","), "\n"));
    EXPECT_EQ(digest.Finish().substr(0, 16), want.digest);
    EXPECT_NEAR(state["conv1.weight"][0][0][0][1].item<double>(), want.first, 1e-7);
    EXPECT_NEAR(state["layer4.1.conv2.weight"][-1][-1][-1][0].item<double>(), want.middle, 1e-7);
    EXPECT_NEAR(state["fc.bias"][-1].item<double>(), want.last, 1e-7);
    const at::Tensor images = at::randn({4, 3, 32, 32}).contiguous(at::MemoryFormat::ChannelsLast);
    // Statistics over four values magnify rounding.
    EXPECT_NEAR(at::cross_entropy_loss(model.forward(images), at::arange(4)).item<double>(), want.loss, 5e-3)
        << want.name;
  }
}

TEST(ResNet, TakesTheCifarStemAndAnyNumberOfClasses) {
  ASSERT_OK_AND_ASSIGN(const Model model,
                       MakeModel("resnet18", {.channels = 1, .classes = 7, .cifar_stem = true}, 0, at::kCPU));
  EXPECT_THAT(ByName(model)["conv1.weight"].sizes(), testing::ElementsAre(64, 1, 3, 3));
  EXPECT_THAT(model.forward(at::randn({2, 1, 9, 9})).sizes(), testing::ElementsAre(2, 7));
}

TEST(Mlp, HasPyTorchsWeights) {
  auto state = ByName(Mlp(10));
  EXPECT_NEAR(state["1.weight"][0][1].item<double>(), 0.0191587005, 1e-8);
  EXPECT_NEAR(state["3.bias"][-1].item<double>(), -0.0358516574, 1e-8);
}

TEST(Portability, BuiltInModelsUseNoOperationOfLibTorchsThatRoundsByTheCpu) {
  const ModelOptions options{.height = 64, .width = 64, .dropout = 0.5};
  for (const char* name : {"mlp", "resnet18"})
    EXPECT_EQ(FirstUnportableOperation([&] { return MakeModel(name, options, 0, at::kCPU).value(); }, options), "");
}

TEST(Portability, NamesAnOperationThatDoes) {
  const auto with = [](const std::function<at::Tensor(const at::Tensor&)>& more) {
    const auto build = [&] {
      Model model = MakeModel("mlp", {}, 0, at::kCPU).value();
      model.forward = [more, plain = model.forward](const at::Tensor& images) { return more(plain(images)); };
      return model;
    };
    return FirstUnportableOperation(build, {});
  };
  EXPECT_EQ(with([](const at::Tensor& x) { return x.relu().add(x); }), "");
  EXPECT_EQ(with([](const at::Tensor& x) { return x.tanh(); }), "aten::tanh");
  EXPECT_EQ(with([](const at::Tensor& x) { return x.add(x, 0.3); }), "aten::add");
  EXPECT_EQ(with([](const at::Tensor& x) { return x.add(x.select(0, 0)); }), "aten::sum");  // In the backward pass.
}

TEST(MakeModel, SaysWhatIsWrongWithAName) {
  EXPECT_THAT(MakeModel("resnet5", {}, 0, at::kCPU), FailsWith("Did you mean 'resnet50'?"));
  const std::filesystem::path file = ScratchFolder() / "model.pt";
  EXPECT_THAT(MakeModel(file, {}, 0, at::kCPU), FailsWith("No such file"));
  ASSERT_OK(WriteFileAtomically(file, "<html>not found</html>"));
  EXPECT_THAT(MakeModel(file, {}, 0, at::kCPU),
              AllOf(FailsWith("is not a TorchScript model"), testing::Not(FailsWith("frame #"))));
}

TEST(Weights, LoadBackAndGetANewHeadOnlyIfAllowed) {
  const std::filesystem::path file = ScratchFolder() / "model.safetensors";
  const Model saved = Mlp(10), other = Mlp(3, 128, /*seed=*/1);
  ASSERT_OK(WriteFileAtomically(file, SerializeWeights(saved.State())));
  ASSERT_OK_AND_ASSIGN(std::vector<NamedTensor> weights, ReadWeights(file));
  EXPECT_THAT(LoadWeights(weights, other, Head::kMustFit), FailsWith("3.weight is [10, 128] for [3, 128]"));
  EXPECT_FALSE(ByName(other)["1.weight"].equal(ByName(saved)["1.weight"]));
  for (NamedTensor& weight : weights) weight.name.insert(0, "module.");
  EXPECT_THAT(LoadWeights(weights, other, Head::kMayBeNew).value(), testing::ElementsAre("3.weight", "3.bias"));
  EXPECT_TRUE(ByName(other)["1.weight"].equal(ByName(saved)["1.weight"]));

  weights[0].name = "module.extra";
  EXPECT_THAT(LoadWeights(weights, Mlp(10, 64), Head::kMayBeNew),
              AllOf(FailsWith("Missing: 1.weight"), FailsWith("Misshapen: 1.bias is [128] for [64], 3.weight"),
                    FailsWith("Not in the model: extra")));
}

TEST(TorchErrors, LackOfMemoryGetsTheWayOut) {
  const auto on_gpu = []() -> absl::Status {
    TORCH_CHECK_WITH(OutOfMemoryError, false, "CUDA out of memory. Tried to allocate 2 GiB.");
  };
  EXPECT_THAT(CatchTorchErrors(on_gpu), AllOf(FailsWith("The GPU is out of memory"), FailsWith("--accumulate")));
  EXPECT_THAT(MakeModel("mlp", {.height = 1 << 30, .hidden = 1 << 20}, 0, at::kCPU),
              FailsWith("This machine is out of memory"));
}

}  // namespace
}  // namespace lockstep::models
