#include "data/formats/resize.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <vector>

namespace lockstep::data {
namespace {

// Pillow's weights have this many bits after the point, and it rounds to bytes after each of the two passes.
constexpr int kFractionBits = 22;

// The neighbouring inputs that make one output.
struct Taps {
  int64_t first = 0;
  std::vector<int32_t> weights;

  int64_t end() const { return first + std::ssize(weights); }
};

// A triangle filter for the middle `kept` outputs of an axis that is scaled from `from` to `to` pixels. It widens when
// shrinking, so that every input counts.
std::vector<Taps> TriangleFilter(int64_t from, int64_t to, int64_t kept) {
  const double scale = static_cast<double>(from) / to;
  const double radius = std::max(scale, 1.0);
  const int64_t skipped = std::llrint((to - kept) / 2.0);  // Halves go to the even side, as in Python.
  std::vector<Taps> filter(kept);
  for (int64_t out = 0; out < kept; ++out) {
    const double center = (skipped + out + 0.5) * scale;
    const int64_t first = std::max<int64_t>(0, std::floor(center - radius + 0.5));
    const int64_t end = std::min<int64_t>(from, std::floor(center + radius + 0.5));
    std::vector<double> heights;
    for (int64_t in = first; in < end; ++in)
      heights.push_back(std::max(0.0, 1 - std::abs((in - center + 0.5) * (1 / radius))));
    const double total = std::accumulate(heights.begin(), heights.end(), 0.0);
    filter[out].first = first;
    for (const double height : heights)
      filter[out].weights.push_back(std::lround(height / total * (1 << kFractionBits)));
  }
  return filter;
}

// `in` is at the first tap, and the others follow at `stride`.
uint8_t Apply(const Taps& taps, const uint8_t* in, int64_t stride) {
  int64_t sum = 1 << (kFractionBits - 1);
  for (size_t i = 0; i < taps.weights.size(); ++i) sum += int64_t{taps.weights[i]} * in[i * stride];
  return std::min<int64_t>(sum >> kFractionBits, 255);
}

Split Filtered(const Split& split, const std::vector<Taps>& across, const std::vector<Taps>& down) {
  const int64_t channels = split.channels;
  const int64_t top = down.front().first;
  const int64_t row_bytes = std::ssize(across) * channels;
  std::vector<uint8_t> narrowed((down.back().end() - top) * row_bytes);
  Split result = {.count = split.count,
                  .height = std::ssize(down),
                  .width = std::ssize(across),
                  .channels = channels,
                  .labels = split.labels};
  result.pixels.resize(result.count * result.image_bytes());
  uint8_t* out = result.pixels.data();
  for (int64_t image = 0; image < split.count; ++image) {
    uint8_t* next = narrowed.data();
    for (int64_t y = top; y < down.back().end(); ++y) {
      const uint8_t* row = &split.pixels[(image * split.height + y) * split.width * channels];
      for (const Taps& taps : across) {
        for (int64_t channel = 0; channel < channels; ++channel)
          *next++ = Apply(taps, row + taps.first * channels + channel, channels);
      }
    }
    for (const Taps& taps : down) {
      for (int64_t i = 0; i < row_bytes; ++i)
        *out++ = Apply(taps, &narrowed[(taps.first - top) * row_bytes + i], row_bytes);
    }
  }
  return result;
}

std::vector<Taps> Shifted(std::vector<Taps> filter, int64_t by) {
  for (Taps& taps : filter) taps.first += by;
  return filter;
}

}  // namespace

Split Resized(const Split& split, int64_t size) {
  const int64_t shorter = std::min(split.height, split.width);
  return Filtered(split, TriangleFilter(split.width, split.width * size / shorter, size),
                  TriangleFilter(split.height, split.height * size / shorter, size));
}

Split ResizedCrop(const Split& split, Rectangle part, int64_t height, int64_t width) {
  return Filtered(split, Shifted(TriangleFilter(part.width, width, width), part.left),
                  Shifted(TriangleFilter(part.height, height, height), part.top));
}

}  // namespace lockstep::data
