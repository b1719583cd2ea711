#include "data/batches.h"

#include <ATen/ops/arange.h>
#include <ATen/ops/constant_pad_nd.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/from_blob.h>
#include <c10/core/InferenceMode.h>

#include <algorithm>
#include <map>
#include <optional>
#include <utility>
#include <vector>

#include "data/gather.h"
#include "data/image_source.h"
#include "data/read_ahead.h"

namespace lockstep::data {

class BatchMaker {
 public:
  virtual ~BatchMaker() = default;
  virtual void SetDraws(std::vector<Draw> draws, int64_t per_replica) = 0;
  virtual Batch Train(int64_t first_draw, int64_t count) = 0;
  virtual Batch Test(int64_t first, int64_t count) = 0;
};

namespace {

at::Tensor AsNchw(const at::Tensor& nhwc) { return nhwc.permute({0, 3, 1, 2}); }

template <typename T>
T OrThrow(absl::StatusOr<T> result) {
  TORCH_CHECK(result.ok(), result.status().message());
  return *std::move(result);
}

// Whether the batches of a split come from the host, whatever the device.
bool IsStreamed(const Split& split) {
  constexpr int64_t kMostUploadedValues = int64_t{1} << 30;
  return split.source != nullptr && (split.source->costly() || split.count * split.image_bytes() > kMostUploadedValues);
}

class LoopMaker final : public BatchMaker {
 public:
  LoopMaker(const Dataset& dataset, const Transform& transform, const Statistics& statistics, at::Device device)
      : dataset_(dataset), device_(device), gatherer_(dataset.train, statistics) {
    for (int64_t i = 0; i < dataset.test.count; ++i) test_draws_.push_back({.image = i});
    if (dataset.train.source != nullptr || transform.least_area > 0)
      ahead_.emplace(dataset.train, transform.least_area);
  }

  void SetDraws(std::vector<Draw> draws, int64_t per_replica) override {
    draws_ = std::move(draws);
    if (ahead_) ahead_->BeginEpoch(draws_, per_replica);
  }
  Batch Train(int64_t first_draw, int64_t count) override {
    const std::span<const Draw> draws = std::span(draws_).subspan(first_draw, count);
    return ahead_ ? MakeOfAll(OrThrow(ahead_->Take(first_draw, count)), draws) : Make(dataset_.train, draws);
  }
  Batch Test(int64_t first, int64_t count) override {
    const std::span<const Draw> draws = std::span(test_draws_).subspan(first, count);
    const Split& test = dataset_.test;
    return test.source != nullptr ? MakeOfAll(OrThrow(ReadDrawn(test, draws)), draws) : Make(test, draws);
  }

 private:
  // `images` are those that `draws` name, in that order.
  Batch MakeOfAll(const Split& images, std::span<const Draw> draws) {
    std::vector<Draw> renumbered(draws.begin(), draws.end());
    for (int64_t image = 0; Draw& draw : renumbered) draw.image = image++;
    return Make(images, renumbered);
  }

  Batch Make(const Split& split, std::span<const Draw> draws) {
    const int64_t count = draws.size();
    Batch& batch = buffers_[count];
    if (!batch.images.defined()) {
      const c10::InferenceMode off(false);  // Training may reuse what an evaluation allocated.
      batch = {.images = AsNchw(at::empty({count, split.height, split.width, split.channels}, at::kFloat)),
               .labels = at::empty({count}, at::kLong)};
    }
    gatherer_.Gather(split, draws, batch.images.data_ptr<float>(), batch.labels.data_ptr<int64_t>());
    return device_.is_cpu() ? batch : Batch{batch.images.to(device_), batch.labels.to(device_)};
  }

  const Dataset& dataset_;
  const at::Device device_;
  Gatherer gatherer_;
  std::vector<Draw> draws_;
  std::vector<Draw> test_draws_;
  std::map<int64_t, Batch> buffers_;  // By size: a run has only a full and a last batch of each split.
  std::optional<ReadAhead> ahead_;
};

// Uses only operations whose output shapes the host knows, so nothing waits for the device.
class TensorMaker final : public BatchMaker {
 public:
  TensorMaker(const Dataset& dataset, const Transform& transform, const Statistics& statistics, at::Device device)
      : device_(device),
        transform_(transform),
        train_(Upload(dataset.train)),
        test_(Upload(dataset.test)),
        full_scale_(Upload(std::vector{255.0F}, {1})),
        mean_(Upload(statistics.mean, {std::ssize(statistics.mean)})),
        deviation_(Upload(statistics.deviation, {std::ssize(statistics.deviation)})),
        rows_(at::arange(dataset.train.height, train_.labels.options()).view({1, -1, 1, 1})),
        columns_(at::arange(dataset.train.width, train_.labels.options()).view({1, 1, -1, 1})) {}

  void SetDraws(std::vector<Draw> draws, int64_t /*per_replica*/) override {
    const auto column = [&](auto field) {
      std::vector<int64_t> values(draws.size());
      std::ranges::transform(draws, values.begin(), field);
      return Upload(values, {std::ssize(values)});
    };
    images_ = column(&Draw::image);
    labels_ = train_.labels.index_select(0, images_);
    if (!augments()) return;
    const int64_t padding = transform_.crop_padding;
    const int64_t last = columns_.numel() - 1;
    first_rows_ = column([&](const Draw& draw) { return padding + draw.top; }).view({-1, 1, 1, 1});
    first_columns_ =
        column([&](const Draw& draw) { return padding + draw.left + (draw.flip ? last : 0); }).view({-1, 1, 1, 1});
    column_steps_ = column([](const Draw& draw) { return draw.flip ? -1 : 1; }).view({-1, 1, 1, 1});
  }

  Batch Train(int64_t first_draw, int64_t count) override {
    const auto part = [&](const at::Tensor& of_epoch) { return of_epoch.narrow(0, first_draw, count); };
    at::Tensor pixels = train_.pixels.index_select(0, part(images_));
    if (augments()) {
      const int64_t padding = transform_.crop_padding;
      const at::Tensor padded = at::constant_pad_nd(pixels, {0, 0, padding, padding, padding, padding});
      const at::Tensor rows = part(first_rows_).add(rows_).expand({-1, -1, padded.size(2), padded.size(3)});
      const at::Tensor columns = part(column_steps_).mul(columns_).add_(part(first_columns_)).expand(pixels.sizes());
      pixels = padded.gather(1, rows).gather(2, columns);
    }
    return {.images = Scaled(pixels), .labels = part(labels_)};
  }

  Batch Test(int64_t first, int64_t count) override {
    return {.images = Scaled(test_.pixels.narrow(0, first, count)), .labels = test_.labels.narrow(0, first, count)};
  }

 private:
  struct DeviceSplit {
    at::Tensor pixels;
    at::Tensor labels;
  };

  bool augments() const { return transform_.crop_padding > 0 || transform_.flip; }

  template <typename T>
  at::Tensor Upload(const std::vector<T>& values, at::IntArrayRef shape) const {
    const auto options = at::TensorOptions().dtype<T>();
    const at::Tensor copy = at::empty(shape, options.device(device_));
    return values.empty() ? copy : copy.copy_(at::from_blob(const_cast<T*>(values.data()), shape, options));
  }

  DeviceSplit Upload(const Split& split) const {
    const at::Tensor all = at::empty({split.count, split.height, split.width, split.channels},
                                     at::TensorOptions(device_).dtype(split.has_floats() ? at::kFloat : at::kByte));
    int64_t filled = 0;
    const absl::Status read = ForEachChunk(split, [&](const Split& chunk) {
      if (chunk.count == 0) return;
      const at::Tensor part = all.narrow(0, std::exchange(filled, filled + chunk.count), chunk.count);
      const void* values = split.has_floats() ? static_cast<const void*>(chunk.floats.data()) : chunk.pixels.data();
      part.copy_(at::from_blob(const_cast<void*>(values), part.sizes(), part.scalar_type()));
    });
    TORCH_CHECK(read.ok(), read.message());
    return {.pixels = all, .labels = Upload(split.labels, {split.count})};
  }

  // The divisors are tensors on the device: given a plain number, CUDA multiplies by its reciprocal.
  at::Tensor Scaled(const at::Tensor& pixels) const {
    const at::Tensor images = pixels.is_floating_point() ? pixels.clone() : pixels.div(full_scale_);
    if (transform_.normalize) images.sub_(mean_).div_(deviation_);
    return AsNchw(images);
  }

  at::Device device_;
  Transform transform_;
  DeviceSplit train_, test_;
  at::Tensor full_scale_, mean_, deviation_;
  at::Tensor rows_, columns_;  // 0, 1, 2, ... along that axis of an NHWC batch.
  // One entry for each draw. Rows and columns are those of the padded image.
  at::Tensor images_, labels_, first_rows_, first_columns_, column_steps_;
};

}  // namespace

Batches::Batches(const Dataset& dataset, Transform transform, at::Device device)
    : Batches(dataset, transform, device, /*tensor_operations=*/!device.is_cpu() && transform.least_area == 0 &&
                                              !IsStreamed(dataset.train) && !IsStreamed(dataset.test)) {}

Batches Batches::WithTensorOperations(const Dataset& dataset, Transform transform, at::Device device) {
  return {dataset, transform, device, /*tensor_operations=*/true};
}

Batches::Batches(const Dataset& dataset, Transform transform, at::Device device, bool tensor_operations)
    : dataset_(dataset), transform_(transform) {
  TORCH_CHECK(transform.crop_padding >= 0, "the crop's padding is negative");
  Statistics statistics;
  if (transform.normalize)
    statistics = dataset.statistics.mean.empty() ? OrThrow(ReadChannelStatistics(dataset.train)) : dataset.statistics;
  TORCH_CHECK(!transform.normalize || (std::ssize(statistics.mean) == dataset.train.channels &&
                                       statistics.deviation.size() == statistics.mean.size()),
              "the statistics to normalize by are for another number of channels");
  if (tensor_operations) {
    maker_ = std::make_unique<TensorMaker>(dataset, transform, statistics, device);
  } else {
    maker_ = std::make_unique<LoopMaker>(dataset, transform, statistics, device);
  }
}

Batches::Batches(Batches&&) noexcept = default;
Batches::~Batches() = default;

void Batches::BeginEpoch(std::span<const int64_t> order, int replicas, uint64_t seed, int64_t epoch) {
  TORCH_CHECK(replicas > 0 && order.size() % replicas == 0, "the order is no multiple of the replicas");
  const auto is_image = [this](int64_t image) { return image >= 0 && image < dataset_.train.count; };
  TORCH_CHECK(std::ranges::all_of(order, is_image), "the order names an image outside the training split");
  replicas_ = replicas;
  samples_per_replica_ = order.size() / replicas;
  maker_->SetDraws(DrawEpoch(order, replicas, seed, epoch, transform_), samples_per_replica_);
}

Batch Batches::Train(int replica, int64_t first, int64_t count) {
  TORCH_CHECK(replica >= 0 && replica < replicas_ && first >= 0 && count >= 0 && first + count <= samples_per_replica_,
              "the batch is outside the epoch");
  return maker_->Train(replica * samples_per_replica_ + first, count);
}

Batch Batches::Test(int64_t first, int64_t count) {
  TORCH_CHECK(first >= 0 && count >= 0 && first + count <= dataset_.test.count, "the batch is outside the test split");
  return maker_->Test(first, count);
}

}  // namespace lockstep::data
