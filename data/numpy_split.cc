#include "data/numpy_split.h"

#include <array>
#include <cmath>
#include <vector>

#include "base/status.h"
#include "data/npy.h"

namespace lockstep::data {
namespace {

constexpr int64_t kMaxClasses = 1'000'000;
constexpr int64_t kMaxChannels = 4;

// An array's sizes and strides as N, H, W, C.
struct Layout {
  std::array<int64_t, 4> shape = {1, 1, 1, 1};
  std::array<int64_t, 4> strides = {};
};

absl::StatusOr<Layout> ImageLayout(const NpyArray& array) {
  const std::vector<int64_t>& shape = array.shape;
  if (shape.size() < 2 || shape.size() > 4) {
    return Invalid(array.name, " has the shape ", array.ShapeText(),
                   ".\nSave images as (N, H, W), (N, H, W, C), (N, C, H, W) or flattened, (N, W).");
  }
  using Axes = std::array<int, 4>;  // Where each of the array's axes goes.
  Axes axes = {0, 1, 2, 3};
  if (shape.size() == 2) axes = Axes{0, 2};
  if (shape.size() == 4 && shape[1] <= kMaxChannels && shape[3] > kMaxChannels) axes = Axes{0, 3, 1, 2};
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

absl::StatusOr<std::vector<uint8_t>> Pixels(const Blob& file, const NpyArray& array, const Layout& layout) {
  const auto [count, height, width, channels] = layout.shape;
  const int64_t elements = count * height * width * channels;
  const auto* bytes = reinterpret_cast<const uint8_t*>(array.bytes.data());
  const bool is_uint8 = array.kind == 'u' && array.element_bytes == 1;
  if (is_uint8 && layout.strides[2] == channels && layout.strides[0] == elements / count)
    return CopyOut(file, {bytes, bytes + elements});
  const double scale = PixelScale(file, array, elements);
  const double rounding = array.element_bytes == 2 ? 0.07 : 1e-3;  // What dividing by 255 can have done to a value.
  std::vector<uint8_t> pixels;
  pixels.reserve(elements);
  for (int64_t row = 0; row < count * height; ++row) {
    const int64_t start = row / height * layout.strides[0] + row % height * layout.strides[1];
    for (int64_t x = 0; x < width; ++x) {
      for (int64_t channel = 0; channel < channels; ++channel) {
        const int64_t offset = start + x * layout.strides[2] + channel * layout.strides[3];
        const double value = is_uint8 ? bytes[offset] : array.At(offset);
        const double level = std::rint(value * scale);
        if (!(level >= 0 && level <= 255 && std::abs(value * scale - level) <= rounding)) {
          return Invalid(
              array.name, " has the value ", value, " in image ", row / height,
              ", which is no 8-bit pixel.\nSave images as uint8, from 0 to 255; Lockstep scales and normalizes them.");
        }
        pixels.push_back(level);
        if (pixels.size() % kEvictionBytes == 0) file.Evict();
      }
    }
  }
  return pixels;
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

absl::StatusOr<Split> ParseNumpySplit(const Blob& images, const Blob& labels) {
  ASSIGN_OR_RETURN(const NpyArray x, Parse(images));
  ASSIGN_OR_RETURN(const NpyArray y, Parse(labels));
  ASSIGN_OR_RETURN(const Layout layout, ImageLayout(x));
  Split split = {
      .count = layout.shape[0], .height = layout.shape[1], .width = layout.shape[2], .channels = layout.shape[3]};
  if (y.shape.empty() || y.shape[0] != split.count) {
    return Invalid(x.name, " holds ", split.count, " images, but ", y.name, " has the shape ", y.ShapeText(),
                   ".\nSave one label for each image.");
  }
  ASSIGN_OR_RETURN(split.labels, Labels(y));
  ASSIGN_OR_RETURN(split.pixels, Pixels(images, x, layout));
  return split;
}

}  // namespace lockstep::data
