// Each kernel against the plain LibTorch operation in float64, forward and backward, over seeded random shapes.

#include "lockstep/kernels.h"

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/Parallel.h>
#include <ATen/core/grad_mode.h>
#include <ATen/ops/batch_norm.h>
#include <ATen/ops/convolution.h>
#include <ATen/ops/cross_entropy_loss.h>
#include <ATen/ops/linear.h>
#include <ATen/ops/max_pool2d.h>
#include <ATen/ops/randint.h>
#include <ATen/ops/randn.h>

#include <random>

#include "base/testing.h"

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

  static void ExpectClose(const at::Tensor& got, const at::Tensor& want, const std::string& what) {
    ASSERT_EQ(got.sizes(), want.sizes()) << what;
    EXPECT_LE(got.to(at::kDouble).sub(want).abs().max().item<double>(), 1e-4 * (1 + want.abs().max().item<double>()))
        << what;
  }

  void Compare(const Tensors& inputs, const Operation& ours, const Operation& plain) {
    Tensors singles, doubles;
    for (const at::Tensor& input : inputs) {
      singles.push_back(input.clone().requires_grad_());
      doubles.push_back(input.to(at::kDouble).contiguous().requires_grad_());
    }
    const at::Tensor got = ours(singles), want = plain(doubles);
    ExpectClose(got, want, "output");
    // In every other case the gradient arrives in the wrong layout.
    const at::Tensor gradient = GetParam() % 2 ? Random(want.sizes()) : Random(want.sizes()).contiguous();
    got.backward(gradient);
    want.backward(gradient.to(at::kDouble));
    for (size_t i = 0; i < inputs.size(); ++i)
      ExpectClose(singles[i].grad(), doubles[i].grad(), "gradient " + std::to_string(i));
  }

  std::mt19937 random_{static_cast<uint32_t>(GetParam())};
  at::Generator generator_ = at::detail::createCPUGenerator(GetParam());
};

at::Tensor PlainBatchNorm(const at::Tensor& x, const BatchNormState& state, bool training) {
  return at::batch_norm(x, state.weight, state.bias, state.running_mean, state.running_var, training, 0.1, 1e-5, false);
}

TEST_P(Kernels, Linear) {
  at::set_num_threads(1);
  // Small batches take the micro-kernel, and the others BLAS.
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
    const int64_t channels = Between(1, 20), stride = Between(1, 3), padding = Between(size / 2, size - 1);
    Compare(
        {Random({Between(1, 5), channels, Between(1, 5), Between(1, 5)}),
         Random({Between(1, 20), channels, size, size})},
        [&](const Tensors& t) { return Convolve(t[0], t[1], stride, padding); },
        [&](const Tensors& t) { return at::convolution(t[0], t[1], {}, stride, padding, 1, false, 0, 1); });
  }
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

}  // namespace
}  // namespace lockstep::models
