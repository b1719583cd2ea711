#include "data/sources/numpy_split.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <optional>
#include <vector>

#include "base/status.h"
#include "data/formats/npy.h"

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

// The array in NHWC order. `convert` gives the Value at an offset, or nothing, which is then `what_else`.
template <typename Value>
absl::StatusOr<std::vector<Value>> Converted(const Blob& file, const NpyArray& array, const Layout& layout,
                                             std::string_view what_else, const auto& convert) {
  const auto [count, height, width, channels] = layout.shape;
  std::vector<Value> values;
  values.reserve(count * height * width * channels);
  for (int64_t row = 0; row < count * height; ++row) {
    const int64_t start = row / height * layout.strides[0] + row % height * layout.strides[1];
    for (int64_t x = 0; x < width; ++x) {
      for (int64_t channel = 0; channel < channels; ++channel) {
        const int64_t offset = start + x * layout.strides[2] + channel * layout.strides[3];
        const std::optional<Value> value = convert(offset);
        if (!value)
          return Invalid(array.name, " has the value ", array.At(offset), " in image ", row / height, ", ", what_else);
        values.push_back(*value);
        if (values.size() % kEvictionBytes == 0) file.Evict();
      }
    }
  }
  return values;
}

absl::StatusOr<std::vector<uint8_t>> Pixels(const Blob& file, const NpyArray& array, const Layout& layout) {
  const auto [count, height, width, channels] = layout.shape;
  const int64_t elements = count * height * width * channels;
  const auto* bytes = reinterpret_cast<const uint8_t*>(array.bytes.data());
  const bool is_uint8 = array.kind == 'u' && array.element_bytes == 1;
  const auto runs_on = [&layout](int axis, int64_t stride) {
    return layout.shape[axis] == 1 || layout.strides[axis] == stride;
  };
  if (is_uint8 && runs_on(0, elements / count) && runs_on(1, width * channels) && runs_on(2, channels) && runs_on(3, 1))
    return CopyOut(file, {bytes, bytes + elements});
  const double scale = PixelScale(file, array, elements);
  const double rounding = array.element_bytes == 2 ? 0.07 : 1e-3;  // What dividing by 255 can have done to a value.
  return Converted<uint8_t>(file, array, layout,
                            "which is no 8-bit pixel.\nSave images as uint8, from 0 to 255, or as float32.",
                            [&](int64_t offset) -> std::optional<uint8_t> {
                              if (is_uint8) return bytes[offset];
                              const double value = array.At(offset) * scale, level = std::rint(value);
                              if (level >= 0 && level <= 255 && std::abs(value - level) <= rounding)
                                return static_cast<uint8_t>(level);
                              return std::nullopt;
                            });
}

absl::StatusOr<std::vector<float>> Floats(const Blob& file, const NpyArray& array, const Layout& layout) {
  return Converted<float>(file, array, layout, "which is no finite float32.\nReplace it, as numpy.nan_to_num does.",
                          [&](int64_t offset) -> std::optional<float> {
                            const double value = array.At(offset);
                            if (std::abs(value) <= std::numeric_limits<float>::max()) return static_cast<float>(value);
                            return std::nullopt;
                          });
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
  Split split = {
      .count = layout.shape[0], .height = layout.shape[1], .width = layout.shape[2], .channels = layout.shape[3]};
  if (y.shape.empty() || y.shape[0] != split.count) {
    return Invalid(x.name, " holds ", split.count, " images, but ", y.name, " has the shape ", y.ShapeText(),
                   ".\nSave one label for each image.");
  }
  ASSIGN_OR_RETURN(split.labels, Labels(y));
  if (x.kind != 'f' || !options.keep_floats) {
    absl::StatusOr<std::vector<uint8_t>> pixels = Pixels(images, x, layout);
    // Floats that all round to black are small, not black.
    if (x.kind != 'f' || (pixels.ok() && std::ranges::max(*pixels) > 0)) {
      ASSIGN_OR_RETURN(split.pixels, std::move(pixels));
      return split;
    }
  }
  RETURN_IF_ERROR(options.limit.Check(x.name, 1.0 * sizeof(float) * split.count * split.image_bytes()));
  ASSIGN_OR_RETURN(split.floats, Floats(images, x, layout));
  return split;
}

}  // namespace lockstep::data
