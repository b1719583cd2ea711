#include "data/batches.h"

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/ops/constant_pad_nd.h>
#include <ATen/ops/from_blob.h>
#include <ATen/ops/randperm.h>
#include <c10/core/InferenceMode.h>

#include <array>
#include <map>
#include <random>
#include <tuple>
#include <utility>

#include "data/image_source.h"
#include "data/sampler.h"
#include "gtest/gtest.h"

namespace lockstep::data {
namespace {

using Indices = std::vector<int64_t>;

// The GPU's test target sets this to "cuda".
at::Device DeviceUnderTest() {
  const char* name = std::getenv("LOCKSTEP_TEST_DEVICE");
  return {name != nullptr ? name : "cpu"};
}

Dataset RandomDataset(int64_t channels) {
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed)
  Dataset dataset;
  for (Split* split : {&dataset.train, &dataset.test}) {
    *split = {.count = 23, .height = 5, .width = 7, .channels = channels};
    for (int i = 0; i < split->count * split->image_bytes(); ++i) split->pixels.push_back(i < 256 ? i : random());
    for (int i = 0; i < split->count; ++i) split->labels.push_back(random() % 10);
  }
  return dataset;
}

at::Tensor AllImages(Split& split) {
  const std::array shape = {split.count, split.height, split.width, split.channels};
  return (split.floats.empty() ? at::from_blob(split.pixels.data(), shape, at::kByte)
                               : at::from_blob(split.floats.data(), shape))
      .permute({0, 3, 1, 2});
}

Dataset WithFloats(Dataset dataset) {
  for (Split* split : {&dataset.train, &dataset.test}) {
    for (const uint8_t pixel : std::exchange(split->pixels, {})) split->floats.push_back(0.37F * pixel - 20);
  }
  return dataset;
}

// RandomCrop, RandomHorizontalFlip, ToTensor and Normalize, in the operations that torchvision uses.
at::Tensor AsTorchvision(Split& split, const Draw& draw, const Transform& transform, Statistics statistics) {
  const int padding = transform.crop_padding;
  at::Tensor image = at::constant_pad_nd(AllImages(split).select(0, draw.image), {padding, padding, padding, padding})
                         .narrow(1, padding + draw.top, split.height)
                         .narrow(2, padding + draw.left, split.width);
  image = (draw.flip ? image.flip(-1) : image).to(at::kFloat).div(split.floats.empty() ? 255 : 1);
  if (!transform.normalize) return image;
  return image.sub(at::from_blob(statistics.mean.data(), {split.channels, 1, 1}))
      .div(at::from_blob(statistics.deviation.data(), {split.channels, 1, 1}));
}

TEST(EpochOrder, IsPyTorchsPermutation) {
  const Indices cifar = EpochOrder(50000, 4, 0);
  EXPECT_EQ(Indices(cifar.begin(), cifar.begin() + 5), Indices({36044, 49165, 37807, 11341, 6091}));
  for (const uint64_t seed : {0UL, 1UL, 12345UL, (1UL << 40) + 7, ~0UL}) {
    for (const int64_t count : {1, 2, 7, 1000, 60000}) {
      const at::Tensor expected = at::randperm(count, at::detail::createCPUGenerator(seed));
      EXPECT_EQ(EpochOrder(count, 1, seed),
                Indices(expected.data_ptr<int64_t>(), expected.data_ptr<int64_t>() + count));
    }
  }
}

TEST(LazyOrder, IsTheSameOrderFromAnyPositionOn) {
  for (const int64_t count : {1, 2, 7, 1000}) {
    const Indices order = EpochOrder(count, 16, count);
    for (const int64_t first : {int64_t{0}, count / 2, count - 1}) {
      LazyOrder lazy(count, count);
      for (int64_t position = first; position < std::ssize(order); ++position) {
        if (position < count) lazy.ForgetBefore(position);
        lazy.At(position + 3);  // As a loader reads ahead.
        ASSERT_EQ(lazy.At(position), order[position]) << count << " " << position;
      }
    }
  }
}

TEST(LazyOrder, SpreadsAHugeCountEvenlyAndRepeatsNoSample) {
  constexpr int64_t kCount = 1'000'000'007, kDrawn = 200'000;
  LazyOrder order(kCount, 0);
  Indices samples, tenths(10);
  for (int64_t position = 0; position < kDrawn; ++position)
    ++tenths.at(samples.emplace_back(order.At(position)) * 10 / kCount);
  for (const int64_t drawn : tenths) EXPECT_NEAR(drawn, kDrawn / 10.0, 600);
  std::ranges::sort(samples);
  EXPECT_EQ(std::ranges::adjacent_find(samples), samples.end());
  EXPECT_NE(LazyOrder(kCount, 1).At(0), order.At(0));
}

TEST(EpochOrder, IsPaddedAsDistributedSamplersIs) {
  EXPECT_EQ(EpochOrder(10, 4, 3), Indices({6, 0, 3, 7, 8, 5, 1, 9, 2, 4, 6, 0}));
  EXPECT_EQ(EpochOrder(3, 8, 0), Indices({2, 0, 1, 2, 0, 1, 2, 0}));
}

TEST(DrawEpoch, IsUniformAndDependsOnAllItsInputs) {
  const Transform transform = {.crop_padding = 1, .flip = true};
  const auto choices = [&](int replicas, int replica, uint64_t seed, int64_t epoch) {
    const std::vector<Draw> draws = DrawEpoch(Indices(9000 * replicas), replicas, seed, epoch, transform);
    std::vector<std::tuple<int, int, bool>> result;
    for (const Draw& draw : std::span(draws).subspan(9000 * replica, 9000))
      result.emplace_back(draw.top, draw.left, draw.flip);
    return result;
  };
  const auto base = choices(2, 0, 0, 0);
  std::map<std::tuple<int, int, bool>, int> counts;
  for (const auto& choice : base) ++counts[choice];
  EXPECT_EQ(counts.size(), 18);
  EXPECT_EQ(counts.begin()->first, std::tuple(-1, -1, false));
  for (const auto& [choice, count] : counts) EXPECT_NEAR(count, 500, 90);
  EXPECT_TRUE(base == choices(3, 0, 0, 0));
  EXPECT_FALSE(base == choices(2, 1, 0, 0));
  EXPECT_FALSE(base == choices(2, 0, 1, 0));
  EXPECT_FALSE(base == choices(2, 0, 0, 1));
  EXPECT_FALSE(choices(2, 0, 1, 0) == choices(2, 0, 0, 1));
}

TEST(DrawResizedCrop, HasTheAreasAndShapesThatTorchvisionDraws) {
  double area = 0, log_ratio = 0;
  const std::vector<Draw> draws = DrawEpoch(Indices(20000), 1, 0, 0, {.least_area = 0.08});
  for (const Draw& draw : draws) {
    const auto [top, left, height, width] = DrawResizedCrop(draw, 375, 500, 0.08);
    ASSERT_TRUE(top >= 0 && left >= 0 && top + height <= 375 && left + width <= 500);
    area += height * width / (375.0 * 500);
    log_ratio += std::log(1.0 * width / height);
  }
  // The means of 200,000 draws by RandomResizedCrop.get_params.
  EXPECT_NEAR(area / draws.size(), 0.434, 0.006);
  EXPECT_NEAR(log_ratio / draws.size(), 0.031, 0.004);
  const Rectangle strip = DrawResizedCrop(draws[0], 3, 1000, 0.9);
  EXPECT_EQ(std::tuple(strip.top, strip.left, strip.height, strip.width), std::tuple(0, 498, 3, 4));
}

class SourceDouble final : public ImageSource {
 public:
  SourceDouble(Split split, bool costly) : split_(std::move(split)), costly_(costly) {}
  absl::StatusOr<Split> Read(int64_t image) const override { return ReadImage(split_, image); }
  bool costly() const override { return costly_; }

 private:
  Split split_;
  bool costly_;
};

TEST(Batches, AreTheSameWhenStreamedInAnyOrder) {
  const std::vector<Transform> transforms = {{true, 2, true}, {.flip = true, .least_area = 0.3}};
  for (int variant = 0; variant < 6; ++variant) {
    const Dataset held = variant / 2 == 2 ? WithFloats(RandomDataset(3)) : RandomDataset(3);
    Dataset streamed = held;
    for (Split* split : {&streamed.train, &streamed.test}) {
      split->source = std::make_shared<SourceDouble>(*split, /*costly=*/variant % 2 == 0);
      split->source_has_floats = split->has_floats();
      split->pixels.clear();
      split->floats.clear();
    }
    Batches want(held, transforms[variant / 2 % 2], at::kCPU),
        got(streamed, transforms[variant / 2 % 2], DeviceUnderTest());
    for (int epoch = 0; epoch < 2; ++epoch) {
      for (Batches* batches : {&want, &got}) batches->BeginEpoch(EpochOrder(23, 2, epoch), 2, 0, epoch);
      for (const auto& [replica, first, count] :
           {std::tuple(0, 0, 5), {1, 0, 5}, {0, 0, 5}, {1, 10, 2}, {0, 5, 5}, {1, 3, 4}}) {
        const Batch expected = want.Train(replica, first, count), batch = got.Train(replica, first, count);
        EXPECT_TRUE(batch.images.cpu().equal(expected.images) && batch.labels.cpu().equal(expected.labels));
      }
    }
    EXPECT_TRUE(got.Test(20, 3).images.cpu().equal(want.Test(20, 3).images));
  }
}

TEST(ChannelStatistics, AreThoseOfFloat64) {
  Dataset dataset = RandomDataset(3);
  const Statistics statistics = ChannelStatistics(dataset.train);
  for (int channel = 0; channel < 3; ++channel) {
    const at::Tensor values = AllImages(dataset.train).select(1, channel).to(at::kDouble).div(255);
    EXPECT_EQ(statistics.mean[channel], values.mean().item<float>());
    EXPECT_EQ(statistics.deviation[channel], values.std(/*unbiased=*/false).item<float>());
  }
  const Statistics of_floats = ChannelStatistics(WithFloats(dataset).train);
  EXPECT_NEAR(of_floats.mean[2], 0.37 * 255 * statistics.mean[2] - 20, 1e-4);
  EXPECT_NEAR(of_floats.deviation[2], 0.37 * 255 * statistics.deviation[2], 1e-4);
  std::ranges::fill(dataset.train.pixels, 9);
  EXPECT_EQ(ChannelStatistics(WithFloats(dataset).train).deviation[0], 1);
  EXPECT_EQ(ChannelStatistics(dataset.train).deviation[0], 1);
}

void ExpectTorchvisionsBits(Batches batches, Dataset& dataset, const Transform& transform) {
  const Statistics statistics = ChannelStatistics(dataset.train);
  const auto expect = [&](const Batch& batch, Split& split, std::span<const Draw> draws) {
    ASSERT_TRUE(batch.images.is_contiguous(at::MemoryFormat::ChannelsLast));
    ASSERT_EQ(batch.images.scalar_type(), at::kFloat);
    ASSERT_EQ(batch.images.size(0), draws.size());
    for (size_t i = 0; i < draws.size(); ++i) {
      ASSERT_TRUE(batch.images.select(0, i).cpu().equal(AsTorchvision(split, draws[i], transform, statistics)));
      ASSERT_EQ(batch.labels.select(0, i).item<int64_t>(), split.labels[draws[i].image]);
    }
  };
  for (int epoch = 0; epoch < 2; ++epoch) {
    const Indices order = EpochOrder(23, 3, epoch);
    const std::vector<Draw> draws = DrawEpoch(order, 3, 5, epoch, transform);
    batches.BeginEpoch(order, 3, 5, epoch);
    ASSERT_EQ(batches.samples_per_replica(), 8);
    for (int replica = 0; replica < 3; ++replica) {
      ASSERT_EQ(draws[8 * replica + 2].image, order[replica + 2 * 3]);
      expect(batches.Train(replica, 0, 7), dataset.train, std::span(draws).subspan(8 * replica, 7));
      expect(batches.Train(replica, 7, 1), dataset.train, std::span(draws).subspan(8 * replica + 7, 1));
    }
    expect(batches.Test(21, 2), dataset.test, std::vector<Draw>{{21}, {22}});
  }
}

TEST(Batches, HaveTorchvisionsBitsByLoopsAndByTensors) {
  for (Dataset dataset : {RandomDataset(1), RandomDataset(3), WithFloats(RandomDataset(3))}) {
    for (const Transform& transform :
         std::vector<Transform>{{}, {.normalize = true}, {.flip = true}, {.crop_padding = 9}, {true, 2, true}}) {
      ExpectTorchvisionsBits(Batches(dataset, transform, at::kCPU), dataset, transform);
      ExpectTorchvisionsBits(Batches::WithTensorOperations(dataset, transform, DeviceUnderTest()), dataset, transform);
    }
  }
}

TEST(Batches, ReuseBuffersThatTrainingCanUse) {
  const Dataset dataset = RandomDataset(1);
  Batches batches(dataset, {}, at::kCPU);
  Batch evaluated;
  {
    const c10::InferenceMode inference;
    evaluated = batches.Test(0, 4);
  }
  batches.BeginEpoch(EpochOrder(23, 2, 0), 2, 0, 0);
  EXPECT_TRUE(batches.Train(1, 0, 4).images.is_same(evaluated.images));
  EXPECT_FALSE(evaluated.images.is_inference());
}

TEST(Batches, RefuseRangesOutsideTheData) {
  Dataset dataset = RandomDataset(1);
  dataset.test = {};
  Batches batches = Batches::WithTensorOperations(dataset, {}, DeviceUnderTest());
  EXPECT_THROW(batches.Train(0, 0, 1), c10::Error);
  EXPECT_THROW(batches.BeginEpoch(Indices{23}, 1, 0, 0), c10::Error);
  batches.BeginEpoch(EpochOrder(23, 2, 0), 2, 0, 0);
  EXPECT_THROW(batches.Train(0, 10, 3), c10::Error);
  EXPECT_THROW(batches.Test(0, 1), c10::Error);
}

}  // namespace
}  // namespace lockstep::data
