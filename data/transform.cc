#include "data/transform.h"

#include <algorithm>
#include <cmath>

namespace lockstep::data {
namespace {

// One step of SplitMix64. Changing it would change the bits of every experiment that augments.
uint64_t Mix(uint64_t x) {
  x += 0x9e3779b97f4a7c15;
  x = (x ^ (x >> 30)) * 0xbf58476d1ce4e5b9;
  x = (x ^ (x >> 27)) * 0x94d049bb133111eb;
  return x ^ (x >> 31);
}

Statistics StatisticsOfFloats(const Split& split) {
  Statistics statistics;
  const double count = split.count * split.height * split.width;
  for (int64_t channel = 0; channel < split.channels; ++channel) {
    // Measured from the first value, a channel that never varies has no rounding error to be divided by.
    const double origin = split.floats[channel];
    double sum = 0;
    double squares = 0;
    for (size_t i = channel; i < split.floats.size(); i += split.channels) {
      const double offset = split.floats[i] - origin;
      sum += offset;
      squares += offset * offset;
    }
    const float deviation = std::sqrt(std::max(0.0, squares - sum * sum / count) / count);
    statistics.mean.push_back(origin + sum / count);
    statistics.deviation.push_back(deviation == 0 ? 1 : deviation);
  }
  return statistics;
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
    }
  }
  return draws;
}

Statistics ChannelStatistics(const Split& split) {
  if (!split.floats.empty()) return StatisticsOfFloats(split);
  Statistics statistics;
  const uint64_t count = split.count * split.height * split.width;
  for (int64_t channel = 0; channel < split.channels; ++channel) {
    uint64_t sum = 0;
    uint64_t squares = 0;
    for (size_t i = channel; i < split.pixels.size(); i += split.channels) {
      const uint64_t value = split.pixels[i];
      sum += value;
      squares += value * value;
    }
    const __uint128_t spread = __uint128_t{count} * squares - __uint128_t{sum} * sum;
    statistics.mean.push_back(sum / (255.0 * count));
    statistics.deviation.push_back(spread == 0 ? 1 : std::sqrt(static_cast<double>(spread)) / (255.0 * count));
  }
  return statistics;
}

}  // namespace lockstep::data
