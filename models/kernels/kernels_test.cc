// Each kernel against the plain LibTorch operation in float64, forward and backward, over seeded random shapes.

#include "lockstep/kernels.h"

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/Parallel.h>
#include <ATen/autocast_mode.h>
#include <ATen/core/grad_mode.h>
#include <ATen/ops/batch_norm.h>
#include <ATen/ops/convolution.h>
#include <ATen/ops/cross_entropy_loss.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/linear.h>
#include <ATen/ops/max_pool2d.h>
#include <ATen/ops/randint.h>
#include <ATen/ops/randn.h>

#include <random>

#include "base/testing.h"
#include "models/kernels/draws.h"
#include "models/kernels/kernel_choice.h"
#include "models/kernels/kernel_node.h"

namespace lockstep::models {
namespace {

using Tensors = std::vector<at::Tensor>;
using Operation = std::function<at::Tensor(const Tensors&)>;

class Kernels : public testing::TestWithParam<int> {
 protected:
  int64_t Between(int64_t least, int64_t most) { return least + random_() % (most - least + 1); }
  Activation AnyActivation() { return Between(0, 1) ? Activation::kRelu : Activation::kNone; }

  at::Tensor Random(at::IntArrayRef sizes) {
    const at::Tensor values = at::randn(sizes, generator_);
    return sizes.size() == 4 ? values.contiguous(at::MemoryFormat::ChannelsLast) : values;
  }

  static void ExpectClose(const at::Tensor& got, const at::Tensor& want, const std::string& what,
                          double tolerance = 1e-4) {
    ASSERT_EQ(got.sizes(), want.sizes()) << what;
    EXPECT_LE(got.to(at::kDouble).sub(want).abs().max().item<double>(),
              tolerance * (1 + want.abs().max().item<double>()))
        << what;
  }

  void Compare(const Tensors& inputs, const Operation& ours, const Operation& plain, double tolerance = 1e-4) {
    Tensors singles, doubles;
    for (const at::Tensor& input : inputs) {
      singles.push_back(input.clone().requires_grad_());
      doubles.push_back(input.to(at::kDouble).contiguous().requires_grad_());
    }
    const at::Tensor got = ours(singles), want = plain(doubles);
    ExpectClose(got, want, "output", tolerance);
    // In every other case the gradient arrives in the wrong layout.
    const at::Tensor gradient = GetParam() % 2 ? Random(want.sizes()) : Random(want.sizes()).contiguous();
    got.backward(gradient);
    want.backward(gradient.to(at::kDouble));
    for (size_t i = 0; i < inputs.size(); ++i)
      ExpectClose(singles[i].grad(), doubles[i].grad(), "gradient " + std::to_string(i), tolerance);
  }

  void CompareConvolution(const at::Tensor& input, const at::Tensor& weight, int64_t stride, int64_t padding) {
    Compare(
        {input, weight}, [&](const Tensors& t) { return Convolve(t[0], t[1], stride, padding); },
        [&](const Tensors& t) { return at::convolution(t[0], t[1], {}, stride, padding, 1, false, 0, 1); }, 2e-5);
  }

  std::mt19937 random_{static_cast<uint32_t>(GetParam())};
  at::Generator generator_ = at::detail::createCPUGenerator(GetParam());
};

at::Tensor PlainBatchNorm(const at::Tensor& x, const BatchNormState& state, bool training) {
  return at::batch_norm(x, state.weight, state.bias, state.running_mean, state.running_var, training, 0.1, 1e-5, false);
}

TEST_P(Kernels, Linear) {
  // Small batches are multiplied the other way round.
  for (const int64_t batch : {Between(1, 9), Between(10, 70), Between(257, 300)}) {
    const int64_t inputs = Between(1, 200), outputs = Between(1, 70);
    const Activation activation = AnyActivation();
    Compare(
        {Random({batch, inputs}), Random({outputs, inputs}), Random({outputs})},
        [&](const Tensors& t) { return Linear(t[0], t[1], t[2], activation); },
        [&](const Tensors& t) { return AddAndActivate(at::linear(t[0], t[1], t[2]), {}, activation); });
  }
}

TEST_P(Kernels, CrossEntropy) {
  const int64_t batch = Between(1, 40), classes = Between(1, 70);
  const at::Tensor labels = at::randint(classes, {batch}, generator_, at::kLong);
  const at::Tensor logits = GetParam() % 3 ? Random({batch, classes}) : Random({classes, batch}).t();
  Compare(
      {logits.mul(Between(1, 50))}, [&](const Tensors& t) { return CrossEntropy(t[0], labels); },
      [&](const Tensors& t) { return at::cross_entropy_loss(t[0], labels); });
}

TEST(KernelErrors, WrongOperandsGetLibTorchsError) {
  at::set_num_threads(1);
  const at::Tensor matrix = at::randn({2, 3});
  EXPECT_THROW(CrossEntropy(matrix, at::randint(3, 4, {2}, at::kLong)), c10::Error);
  EXPECT_THROW(CrossEntropy(matrix, at::randint(3, {5}, at::kLong)), c10::Error);
  EXPECT_THROW(Linear(matrix, at::randn({4, 5}), at::randn({4}), Activation::kNone), c10::Error);
  EXPECT_THROW(Linear(matrix, at::randn({4, 3}), at::randn({2}), Activation::kNone), c10::Error);
}

TEST_P(Kernels, Convolution) {
  for (const int64_t size : {1, 2, 3, 7}) {
    const int64_t channels = Between(1, 32), stride = Between(1, 3), padding = Between(size / 2, size + 1);
    CompareConvolution(Random({Between(1, 5), channels, Between(1, 5), Between(1, 5)}),
                       Random({Between(1, 20), channels, size, size}), stride, padding);
  }
}

TEST_P(Kernels, ConvolutionInSeveralBlocks) {
  const int64_t channels = GetParam() % 2 ? Between(8, 15) : Between(16, 20);
  CompareConvolution(Random({Between(12, 15), channels, Between(20, 25), Between(20, 25)}),
                     Random({Between(1, 9), channels, 3, Between(2, 4)}), 2, 1);
}

TEST_P(Kernels, Winograd) {
  const int64_t channels = Between(16, 70), filters = Between(16, 70), padding = Between(0, 2);
  const auto pixels = [&] { return 4 * Between(2, 3) - Between(0, 1) + 2 - 2 * padding + 4 * (padding / 2); };
  const ConvolutionShape shape{Between(8, 40), channels, filters, {pixels(), 3, 1, padding}, {pixels(), 3, 1, padding}};
  ASSERT_EQ(&ChooseConvolution(shape, *ChooseMicroKernel()).algorithm, &kWinograd);
  CompareConvolution(Random({shape.images, channels, shape.y.input, shape.x.input}), Random({filters, channels, 3, 3}),
                     1, padding);
}

TEST_P(Kernels, Bfloat16RoundsTheFactorsAndNothingElse) {
  const auto in_bfloat16 = [](const Operation& operation) {
    return [=](const Tensors& t) {
      at::autocast::set_autocast_dtype(at::kCPU, at::kBFloat16);
      at::autocast::set_autocast_enabled(at::kCPU, true);
      const at::Tensor result = operation(t);
      at::autocast::set_autocast_enabled(at::kCPU, false);
      return result;
    };
  };
  const int64_t channels = Between(1, 40), filters = Between(1, 40);
  const Tensors inputs = {Random({3, channels, 5, 4}), Random({filters, channels, 3, 3}), Random({7, filters * 20}),
                          Random({7})};
  const Operation convolve = in_bfloat16([](const Tensors& t) { return Convolve(t[0], t[1], 1, 1); });
  const Operation linear = in_bfloat16([](const Tensors& t) { return Linear(t[0], t[1], t[2], Activation::kNone); });
  const auto rounded = [](const at::Tensor& values) { return values.to(at::kBFloat16).to(at::kDouble); };
  const at::Tensor hidden = convolve(inputs).flatten(1).to(at::kFloat);
  // LibTorch's kernels round their results too.
  const double tolerance = HasMatrixUnit() ? 1e-2 : 1e-5;
  ExpectClose(hidden, at::convolution(rounded(inputs[0]), rounded(inputs[1]), {}, 1, 1, 1, false, 0, 1).flatten(1),
              "convolution", tolerance);
  ExpectClose(linear({hidden, inputs[2], inputs[3]}),
              at::linear(rounded(hidden), rounded(inputs[2]), inputs[3].to(at::kDouble)), "linear", tolerance);
  Compare(
      {inputs[0], inputs[1]}, convolve,
      [](const Tensors& t) { return at::convolution(t[0], t[1], {}, 1, 1, 1, false, 0, 1); }, 2e-2);
}

// Each way of convolving, with BatchNorm and a linear layer.
class Chain : public Kernels {
 protected:
  Tensors Gradients(int threads) {
    at::set_num_threads(threads);
    Tensors t;
    for (const at::Tensor& value : values_) t.push_back(value.clone().requires_grad_());
    const BatchNormState state{t[3], t[4], values_[3].clone(), values_[4].clone()};
    const at::Tensor x =
        BatchNorm(Convolve(Convolve(images_, t[0], 1, 1), t[1], 1, 1), state, true, {}, Activation::kRelu);
    const at::Tensor features = Convolve(MaxPool(x, 3, 2, 1), t[2], 1, 0);
    CrossEntropy(Linear(features.flatten(1), t[5], t[6], Activation::kNone), labels_).backward();
    for (at::Tensor& parameter : t) parameter = parameter.grad();
    return t;
  }

  const at::Tensor images_ = Random({64, 3, 8, 8}), labels_ = at::randint(10, {64}, generator_, at::kLong);
  const Tensors values_ = {Random({24, 3, 3, 3}), Random({32, 24, 3, 3}), Random({40, 32, 4, 4}).div_(20),
                           Random({32}),          Random({32}),           Random({10, 40}),
                           Random({10})};
};

TEST_P(Chain, ThreadsChangeNoBit) {
  const Tensors three = Gradients(3), one = Gradients(1);
  for (size_t i = 0; i < one.size(); ++i) EXPECT_TRUE(one[i].equal(three[i])) << i;
}

// What Backpropagate gives must be what autograd's engine does, whether it walks the graph itself or not.
TEST_P(Kernels, Backpropagate) {
  const at::Tensor input = Random({5, 8}), labels = at::randint(8, {5}, generator_, at::kLong);
  const Tensors values = {Random({8, 8}), Random({8}), Random({8, 8}), Random({8})};
  const at::Tensor weight = Between(0, 1) ? Random({}) : at::Tensor();
  const int twist = GetParam() % 6;
  const auto gradients = [&](bool ours) {
    Tensors t;
    for (const at::Tensor& value : values) t.push_back(value.clone().requires_grad_());
    const auto doubled = [](const at::Tensor& gradient) { return gradient.mul(2); };
    at::Tensor hidden = Linear(input, t[0], t[1], Activation::kRelu);
    if (twist == 1) hidden.register_hook(doubled);
    if (twist == 2) t[0].register_hook(doubled);
    if (twist == 3) hidden = hidden.tanh();
    if (twist == 4) t[2] = t[0];
    if (twist == 5) t[3].mutable_grad() = values[1].clone();
    const at::Tensor loss = CrossEntropy(Linear(hidden, t[2], t[3], Activation::kNone), labels);
    ours ? Backpropagate(loss, weight) : loss.backward(weight);
    EXPECT_THROW(Backpropagate(loss, weight), c10::Error) << "the graph is freed";
    for (at::Tensor& parameter : t) parameter = parameter.grad();
    return t;
  };
  const Tensors got = gradients(true), want = gradients(false);
  for (size_t i = 0; i < want.size(); ++i) EXPECT_TRUE(got[i].equal(want[i])) << i;
}

TEST(KernelErrors, ASavedTensorThatWasChangedIsNoticed) {
  const at::Tensor weight = at::randn({4, 3}).requires_grad_();
  const at::Tensor hidden = Linear(at::randn({2, 3}), weight, at::randn({4}), Activation::kRelu);
  const at::Tensor loss = CrossEntropy(hidden, at::randint(4, {2}, at::kLong));
  hidden.detach().zero_();
  EXPECT_THROW(Backpropagate(loss, {}), c10::Error);
}

TEST_P(Kernels, BatchNorm) {
  at::set_num_threads(Between(1, 2));
  const int64_t channels = Between(1, 70);
  // Far from zero, where a careless variance cancels.
  const at::Tensor input = Random({Between(4, 9), channels, Between(1, 5), Between(1, 5)}).add_(Between(0, 30));
  Tensors inputs = {input, Random({channels}), Random({channels})};
  if (Between(0, 1)) inputs.push_back(Random(input.sizes()));
  const auto residual = [](const Tensors& t) { return t.size() > 3 ? t[3] : at::Tensor(); };
  const Activation activation = AnyActivation();
  const at::Tensor mean = Random({channels}), variance = Random({channels}).abs();
  const at::Tensor want_mean = mean.to(at::kDouble), want_variance = variance.to(at::kDouble);
  Compare(
      inputs,
      [&](const Tensors& t) { return BatchNorm(t[0], {t[1], t[2], mean, variance}, true, residual(t), activation); },
      [&](const Tensors& t) {
        return AddAndActivate(PlainBatchNorm(t[0], {t[1], t[2], want_mean, want_variance}, true), residual(t),
                              activation);
      });
  ExpectClose(mean, want_mean, "running mean");
  ExpectClose(variance, want_variance, "running variance");

  const at::NoGradGuard no_grad;
  const BatchNormState state{inputs[1], inputs[2], mean, variance};
  ExpectClose(BatchNorm(input, state, false, residual(inputs), activation),
              AddAndActivate(PlainBatchNorm(input, state, false), residual(inputs), activation), "evaluation");
  at::set_num_threads(1);
}

TEST_P(Kernels, MaxPool) {
  const int64_t size = Between(1, 4), stride = Between(1, 3), padding = Between(0, size / 2);
  // Rectified, so that there are ties.
  Compare(
      {Random({Between(1, 3), Between(1, 70), Between(size, 9), Between(size, 9)}).relu_()},
      [&](const Tensors& t) { return MaxPool(t[0], size, stride, padding); },
      [&](const Tensors& t) { return at::max_pool2d(t[0], size, stride, padding); });
}

TEST_P(Kernels, AverageOverPixels) {
  Compare(
      {Random({Between(1, 5), Between(1, 40), Between(1, 6), Between(1, 6)})},
      [](const Tensors& in) { return AverageOverPixels(in[0]); }, [](const Tensors& in) { return in[0].mean({2, 3}); });
}

TEST_P(Kernels, DropoutDropsItsShareAndScalesTheRest) {
  const double share = Between(1, 9) / 10.0;
  const at::Tensor input = Random({100, 100}).requires_grad_(), output = Dropout(input, share, /*training=*/true);
  const at::Tensor kept = output.ne(0).to(at::kDouble);
  EXPECT_NEAR(kept.mean().item<double>(), 1 - share, 0.025);
  ExpectClose(output, input.mul(kept).div(1 - share), "output");
  output.sum().backward();
  ExpectClose(input.grad(), kept.div(1 - share), "gradient");
  EXPECT_TRUE(Dropout(input, share, /*training=*/false).equal(input));
}

TEST_P(Kernels, DrawsAreLibTorchs) {
  const auto seeded = [seed = GetParam()](const auto& draw) {
    at::Generator generator = at::detail::getDefaultCPUGenerator();
    generator.set_current_seed(seed);
    return draw();
  };
  const int64_t count = Between(16, 20'000);
  EXPECT_TRUE(seeded([&] {
                return DrawUniform({count}, -0.3, 0.7);
              }).equal(seeded([&] { return at::empty({count}).uniform_(-0.3, 0.7); })));
  EXPECT_TRUE(seeded([&] {
                return DrawNormal({count}, 0.3);
              }).equal(seeded([&] { return at::empty({count}).normal_(0, 0.3); })));
}

TEST_P(Kernels, ANanIsNotLost) {
  const at::Tensor input = Random({2, 3, 4, 4}), ones = Random({3}).fill_(1);
  input[1][2][Between(0, 3)][Between(0, 3)].fill_(NAN);
  EXPECT_TRUE(Linear(input.flatten(1), Random({3, 48}), ones, Activation::kRelu).sum().isnan().item<bool>());
  EXPECT_TRUE(MaxPool(input, 3, 2, 1).sum().isnan().item<bool>());
  EXPECT_TRUE(BatchNorm(input, {ones, ones, ones.clone(), ones.clone()}, true, {}, Activation::kRelu)
                  .sum()
                  .isnan()
                  .item<bool>());
}

INSTANTIATE_TEST_SUITE_P(Seeds, Kernels, testing::Range(0, 60));
INSTANTIATE_TEST_SUITE_P(Seeds, Chain, testing::Range(0, 3));

}  // namespace
}  // namespace lockstep::models
