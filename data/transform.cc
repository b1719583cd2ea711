#include "data/transform.h"

#include <algorithm>
#include <cmath>

#include "base/status.h"
#include "data/image_source.h"

namespace lockstep::data {
namespace {

// One step of SplitMix64. Changing it would change the bits of every experiment that augments.
uint64_t Mix(uint64_t x) {
  x += 0x9e3779b97f4a7c15;
  x = (x ^ (x >> 30)) * 0xbf58476d1ce4e5b9;
  x = (x ^ (x >> 27)) * 0x94d049bb133111eb;
  return x ^ (x >> 31);
}

// A channel's values so far.
struct Sums {
  void Add(uint64_t pixel) {
    ++count;
    pixels += pixel;
    pixel_squares += pixel * pixel;
  }

  void AddFloat(double value) {
    // Measured from the first value, a channel that never varies has no rounding error to be divided by.
    if (count++ == 0) origin = value;
    offsets += value - origin;
    offset_squares += (value - origin) * (value - origin);
  }

  uint64_t count = 0, pixels = 0, pixel_squares = 0;
  double origin = 0, offsets = 0, offset_squares = 0;
};

// (16 / 9) to the power of `random` / 2^64. Square roots round alike everywhere, unlike exp.
double RatioFactor(uint64_t random) {
  double factor = 1, root = 16.0 / 9;
  for (int bit = 63; bit >= 40; --bit) {
    root = std::sqrt(root);
    if ((random >> bit) % 2 == 1) factor *= root;
  }
  return factor;
}

}  // namespace

std::vector<Draw> DrawEpoch(std::span<const int64_t> order, int replicas, uint64_t seed, int64_t epoch,
                            const Transform& transform) {
  const auto offset = [padding = int64_t{transform.crop_padding}](uint64_t random) {
    return static_cast<int32_t>(static_cast<int64_t>(random % (2 * padding + 1)) - padding);
  };
  std::vector<Draw> draws;
  draws.reserve(order.size());
  for (int replica = 0; replica < replicas; ++replica) {
    const uint64_t stream = Mix(Mix(Mix(seed) + epoch) + replica);
    for (size_t position = 0; position < order.size() / replicas; ++position) {
      Draw& draw = draws.emplace_back(Draw{.image = order[position * replicas + replica]});
      const uint64_t first = stream + 3 * position;
      if (transform.crop_padding > 0) {
        draw.top = offset(Mix(first));
        draw.left = offset(Mix(first + 1));
      }
      draw.flip = transform.flip && Mix(first + 2) % 2 == 1;
      draw.seed = Mix(first);
    }
  }
  return draws;
}

Rectangle DrawResizedCrop(const Draw& draw, int64_t height, int64_t width, double least_area) {
  constexpr double kNarrowest = 3.0 / 4, kWidest = 4.0 / 3;
  uint64_t state = draw.seed;
  const auto random = [&state] { return Mix(state++); };
  for (int attempt = 0; attempt < 10; ++attempt) {
    const double area = height * width * (least_area + (1 - least_area) * std::ldexp(random() >> 11, -53));
    const double ratio = kNarrowest * RatioFactor(random());
    const int64_t across = std::llrint(std::sqrt(area * ratio)), down = std::llrint(std::sqrt(area / ratio));
    if (across < 1 || across > width || down < 1 || down > height) continue;
    const int64_t top = random() % (height - down + 1), left = random() % (width - across + 1);
    return {top, left, down, across};
  }
  // The largest in the middle.
  const int64_t across = std::min<int64_t>(width, std::llrint(height * kWidest));
  const int64_t down = std::min<int64_t>(height, std::llrint(width / kNarrowest));
  return {(height - down) / 2, (width - across) / 2, down, across};
}

absl::StatusOr<Statistics> ReadChannelStatistics(const Split& split) {
  std::vector<Sums> by_channel(split.channels);
  const auto add = [&](const Split& chunk) {
    for (int64_t channel = 0; channel < split.channels; ++channel) {
      Sums sums = by_channel[channel];
      for (size_t i = channel; i < chunk.pixels.size(); i += split.channels) sums.Add(chunk.pixels[i]);
      for (size_t i = channel; i < chunk.floats.size(); i += split.channels) sums.AddFloat(chunk.floats[i]);
      by_channel[channel] = sums;
    }
  };
  const bool sampled = split.source != nullptr && !split.source->outline().empty();
  RETURN_IF_ERROR(ForEachChunk(split, add, sampled ? split.count / 10'000 + 1 : 1));
  Statistics statistics;
  for (const Sums& sums : by_channel) {
    const double count = sums.count;
    if (split.has_floats()) {
      const float deviation =
          std::sqrt(std::max(0.0, sums.offset_squares - sums.offsets * sums.offsets / count) / count);
      statistics.mean.push_back(sums.origin + sums.offsets / count);
      statistics.deviation.push_back(deviation == 0 ? 1 : deviation);
    } else {
      const __uint128_t spread = __uint128_t{sums.count} * sums.pixel_squares - __uint128_t{sums.pixels} * sums.pixels;
      statistics.mean.push_back(sums.pixels / (255.0 * count));
      statistics.deviation.push_back(spread == 0 ? 1 : std::sqrt(static_cast<double>(spread)) / (255.0 * count));
    }
  }
  return statistics;
}

}  // namespace lockstep::data
