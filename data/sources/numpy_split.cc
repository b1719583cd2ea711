#include "data/sources/numpy_split.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "base/status.h"
#include "data/formats/npy.h"
#include "data/image_source.h"

namespace lockstep::data {
namespace {

constexpr int64_t kMaxClasses = 1'000'000;
constexpr int64_t kMaxChannels = 4;

// An array's sizes and strides as N, H, W, C.
struct Layout {
  std::array<int64_t, 4> shape = {1, 1, 1, 1};
  std::array<int64_t, 4> strides = {};
};

// Two signs tell an image's axes from its channels: they are equally long, and there are few channels.
absl::StatusOr<ArrayLayout> GuessLayout(const NpyArray& array) {
  const std::vector<int64_t>& shape = array.shape;
  const int first = int{shape[1] <= kMaxChannels} + int{shape[2] == shape[3]};
  const int last = int{shape[3] <= kMaxChannels} + int{shape[1] == shape[2]};
  if (first != last) return first > last ? ArrayLayout::kChannelsFirst : ArrayLayout::kChannelsLast;
  return Invalid(array.name, " has the shape ", array.ShapeText(),
                 ", which may be (N, C, H, W) or (N, H, W, C).\nSay which with --array-layout=channels-first or "
                 "--array-layout=channels-last.");
}

absl::StatusOr<Layout> ImageLayout(const NpyArray& array, ArrayLayout order) {
  const std::vector<int64_t>& shape = array.shape;
  if (shape.size() < 2 || shape.size() > 4) {
    return Invalid(array.name, " has the shape ", array.ShapeText(),
                   ".\nSave images as (N, H, W), (N, H, W, C), (N, C, H, W) or flattened, (N, W).");
  }
  using Axes = std::array<int, 4>;  // Where each of the array's axes goes.
  Axes axes = {0, 1, 2, 3};
  if (shape.size() == 2) axes = Axes{0, 2};
  if (shape.size() == 4 && order == ArrayLayout::kAuto) {
    ASSIGN_OR_RETURN(order, GuessLayout(array));
  }
  if (shape.size() == 4 && order == ArrayLayout::kChannelsFirst) axes = Axes{0, 3, 1, 2};
  Layout layout;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] == 0)
      return Invalid(array.name, " holds no images: its shape is ", array.ShapeText(),
                     ".\nLeave it out, or save some.");
    layout.shape[axes[axis]] = shape[axis];
    layout.strides[axes[axis]] = array.strides[axis];
  }
  return layout;
}

// 255 for an array of fractions or of booleans, 1 for one that counts to 255 itself.
double PixelScale(const Blob& file, const NpyArray& array, int64_t elements) {
  if (array.kind == 'i' || array.kind == 'u') return 1;
  for (int64_t i = 0; i < elements; ++i) {
    if (array.At(i) > 1) return 1;
    if (i % kEvictionBytes == 0) file.Evict();
  }
  return 255;
}

// An array's images in NHWC order, as pixels or as floats.
class ArraySource final : public ImageSource {
 public:
  ArraySource(Blob file, NpyArray array, Layout layout, bool as_floats)
      : file_(std::move(file)),
        array_(std::move(array)),
        layout_(layout),
        as_floats_(as_floats),
        scale_(as_floats ? 1 : PixelScale(file_, array_, layout.shape[0] * Shape().image_bytes())) {}

  Split Shape() const {
    return {.height = layout_.shape[1],
            .width = layout_.shape[2],
            .channels = layout_.shape[3],
            .source_has_floats = as_floats_};
  }

  absl::StatusOr<Split> Read(int64_t image) const override {
    Split split = Shape();
    split.count = 1;
    RETURN_IF_ERROR(Append(image, split));
    return split;
  }

  bool costly() const override { return false; }

  absl::Status Append(int64_t image, Split& split) const {
    if (as_floats_) {
      return Convert(image, split.floats, "which is no finite float32.\nReplace it, as numpy.nan_to_num does.",
                     [&](int64_t offset) -> std::optional<float> {
                       const double value = array_.At(offset);
                       if (std::abs(value) <= std::numeric_limits<float>::max()) return static_cast<float>(value);
                       return std::nullopt;
                     });
    }
    const auto [count, height, width, channels] = layout_.shape;
    const auto* bytes = reinterpret_cast<const uint8_t*>(array_.bytes.data());
    const bool is_uint8 = array_.kind == 'u' && array_.element_bytes == 1;
    const auto runs_on = [this](int axis, int64_t stride) {
      return layout_.shape[axis] == 1 || layout_.strides[axis] == stride;
    };
    if (is_uint8 && runs_on(1, width * channels) && runs_on(2, channels) && runs_on(3, 1)) {
      const uint8_t* first = bytes + image * layout_.strides[0];
      split.pixels.insert(split.pixels.end(), first, first + height * width * channels);
      return absl::OkStatus();
    }
    const double rounding = array_.element_bytes == 2 ? 0.07 : 1e-3;  // What dividing by 255 can have done to a value.
    return Convert(image, split.pixels, "which is no 8-bit pixel.\nSave images as uint8, from 0 to 255, or as float32.",
                   [&](int64_t offset) -> std::optional<uint8_t> {
                     if (is_uint8) return bytes[offset];
                     const double value = array_.At(offset) * scale_, level = std::rint(value);
                     if (level >= 0 && level <= 255 && std::abs(value - level) <= rounding)
                       return static_cast<uint8_t>(level);
                     return std::nullopt;
                   });
  }

 private:
  // `convert` gives the value at an offset, or nothing, which is then `what_else`.
  absl::Status Convert(int64_t image, auto& values, std::string_view what_else, const auto& convert) const {
    const auto [count, height, width, channels] = layout_.shape;
    for (int64_t y = 0; y < height; ++y) {
      for (int64_t x = 0; x < width; ++x) {
        for (int64_t channel = 0; channel < channels; ++channel) {
          const int64_t offset = image * layout_.strides[0] + y * layout_.strides[1] + x * layout_.strides[2] +
                                 channel * layout_.strides[3];
          const auto value = convert(offset);
          if (!value)
            return Invalid(array_.name, " has the value ", array_.At(offset), " in image ", image, ", ", what_else);
          values.push_back(*value);
        }
      }
    }
    return absl::OkStatus();
  }

  const Blob file_;
  const NpyArray array_;
  const Layout layout_;
  const bool as_floats_;
  const double scale_;
};

// Checks all images, and keeps them unless `stream`. Sets `any_light` if a pixel is not black.
absl::StatusOr<Split> ReadAll(const Blob& file, const NpyArray& array, const Layout& layout, bool as_floats,
                              bool stream, bool& any_light) {
  const auto source = std::make_shared<ArraySource>(file, array, layout, as_floats);
  Split split = source->Shape();
  split.count = layout.shape[0];
  if (!stream)
    as_floats ? split.floats.reserve(split.count * split.image_bytes())
              : split.pixels.reserve(split.count * split.image_bytes());
  const int64_t between_evictions = kEvictionBytes / (split.image_bytes() * array.element_bytes) + 1;
  for (int64_t image = 0; image < split.count; ++image) {
    const size_t earlier = split.pixels.size();
    RETURN_IF_ERROR(source->Append(image, split));
    any_light = any_light || std::ranges::any_of(std::span(split.pixels).subspan(earlier), std::identity());
    if (stream) split.pixels.clear(), split.floats.clear();
    if (image % between_evictions == 0) file.Evict();
  }
  split.source = stream ? source : nullptr;
  split.source_has_floats &= stream;
  return split;
}

// The position of the 1 in a row of zeros, or -1.
int64_t OneHotLabel(const NpyArray& array, int64_t row) {
  int64_t label = -1;
  for (int64_t column = 0; column < array.shape[1]; ++column) {
    const double value = array.At(row * array.strides[0] + column * array.strides[1]);
    if (value == 0) continue;
    if (value != 1 || label >= 0) return -1;
    label = column;
  }
  return label;
}

absl::StatusOr<std::vector<int64_t>> Labels(const NpyArray& array) {
  constexpr std::string_view kWayOut = "\nSave one class for each image, numbered from 0.";
  if (array.shape.size() > 2) return Invalid(array.name, " has the shape ", array.ShapeText(), ".", kWayOut);
  const bool one_hot = array.shape.size() == 2 && array.shape[1] != 1;
  std::vector<int64_t> labels;
  for (int64_t row = 0; row < array.shape[0]; ++row) {
    const double label = one_hot ? OneHotLabel(array, row) : array.At(row * array.strides[0]);
    if (one_hot && label < 0)
      return Invalid(array.name, " has the shape ", array.ShapeText(), ", but row ", row, " is not one-hot.", kWayOut);
    if (!(label >= 0 && label < kMaxClasses && label == std::floor(label))) {
      return Invalid(array.name, " gives image ", row, " the label ", label, ", which is no whole number from 0 to ",
                     kMaxClasses - 1, ".", kWayOut);
    }
    labels.push_back(label);
  }
  return labels;
}

absl::StatusOr<NpyArray> Parse(const Blob& blob) {
  absl::StatusOr<NpyArray> array = ParseNpy(blob);
  if (!array.ok()) return Invalid(array.status().message(), "\nSave it again with NumPy, as an array of numbers.");
  return array;
}

}  // namespace

absl::StatusOr<Split> ParseNumpySplit(const Blob& images, const Blob& labels, const SplitOptions& options) {
  ASSIGN_OR_RETURN(const NpyArray x, Parse(images));
  ASSIGN_OR_RETURN(const NpyArray y, Parse(labels));
  ASSIGN_OR_RETURN(const Layout layout, ImageLayout(x, options.layout));
  if (y.shape.empty() || y.shape[0] != layout.shape[0]) {
    return Invalid(x.name, " holds ", layout.shape[0], " images, but ", y.name, " has the shape ", y.ShapeText(),
                   ".\nSave one label for each image.");
  }
  ASSIGN_OR_RETURN(std::vector<int64_t> numbers, Labels(y));
  const double values = 1.0 * x.bytes.size() / x.element_bytes;
  const auto streams = [&](double bytes) {
    return options.stream ||
           (images.mapped && (x.bytes.size() >= kLeastSharedBytes || !options.limit.LeavesRoom(bytes)));
  };
  absl::StatusOr<Split> split;
  bool any_light = false;
  if (x.kind != 'f' || !options.keep_floats)
    split = ReadAll(images, x, layout, /*as_floats=*/false, streams(values), any_light);
  // Floats that all round to black are small, not black.
  if (x.kind == 'f' && (!split.ok() || !any_light)) {
    const double bytes = sizeof(float) * values;
    if (!streams(bytes)) RETURN_IF_ERROR(options.limit.Check(x.name, bytes));
    split = ReadAll(images, x, layout, /*as_floats=*/true, streams(bytes), any_light);
  }
  if (split.ok()) split->labels = std::move(numbers);
  return split;
}

}  // namespace lockstep::data
