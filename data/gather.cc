#include "data/gather.h"

#include <algorithm>

#include "base/vectorized.h"

namespace lockstep::data {
namespace {

constexpr int64_t kCacheLine = 64;
constexpr size_t kImagesAhead = 4;

// The bits of value / 255, as PyTorch computes it on the CPU, without the slow division. One product with the
// reciprocal would round differently, so it is split into a part whose product is exact and a small rest.
constexpr float Fraction(float value) { return value * (257.0F / 65536) + value * (1.0F / (255 * 65536)); }

static_assert([] {
  for (int value = 0; value < 256; ++value) {
    if (Fraction(value) != value / 255.0F) return false;
  }
  return true;
}());

LOCKSTEP_VECTORIZED void Scale(const uint8_t* __restrict in, int64_t size, float* __restrict out) {
  for (int64_t i = 0; i < size; ++i) out[i] = Fraction(in[i]);
}

LOCKSTEP_VECTORIZED void Normalize(const float* mean, const float* deviation, int64_t size, float* __restrict values) {
  for (int64_t i = 0; i < size; ++i) values[i] = (values[i] - mean[i]) / deviation[i];
}

const uint8_t* PixelsOf(const Split& split, const Draw& draw) {
  return split.pixels.data() + draw.image * split.image_bytes();
}

// Returns `image` if the draw leaves it as it is. Else writes its crop and flip to `out`, and returns that.
template <typename Value>
const Value* Augmented(const Split& split, const Draw& draw, const Value* image, Value* out) {
  if (draw.top == 0 && draw.left == 0 && !draw.flip) return image;
  std::fill_n(out, split.image_bytes(), 0);
  const int64_t width = split.width;
  const int64_t channels = split.channels;
  const int64_t begin = std::max(0, -draw.left);
  const int64_t end = std::min(width, width - draw.left);
  for (int64_t y = std::max(0, -draw.top); begin < end && y < std::min(split.height, split.height - draw.top); ++y) {
    const Value* in = image + ((y + draw.top) * width + begin + draw.left) * channels;
    Value* row = out + y * width * channels;
    if (!draw.flip) {
      std::copy_n(in, (end - begin) * channels, row + begin * channels);
      continue;
    }
    for (int64_t channel = 0; channel < channels; ++channel) {
      for (int64_t x = begin; x < end; ++x)
        row[(width - 1 - x) * channels + channel] = in[(x - begin) * channels + channel];
    }
  }
  return out;
}

// The hardware can't guess where a shuffled image starts.
__attribute__((always_inline)) inline void Prefetch(const uint8_t* image, int64_t size) {
  for (int64_t byte = 0; byte < std::min(size, 16 * kCacheLine); byte += kCacheLine) __builtin_prefetch(image + byte);
}

}  // namespace

Gatherer::Gatherer(const Split& like, const Statistics& statistics) : augmented_(like.image_bytes()) {
  for (int64_t pixel = 0; pixel < like.height * like.width; ++pixel) {
    mean_.insert(mean_.end(), statistics.mean.begin(), statistics.mean.end());
    deviation_.insert(deviation_.end(), statistics.deviation.begin(), statistics.deviation.end());
  }
}

void Gatherer::Gather(const Split& split, std::span<const Draw> draws, float* images, int64_t* labels) {
  const int64_t size = split.image_bytes();
  const auto prefetch = [&](size_t i) {
    if (split.floats.empty() && i < draws.size()) Prefetch(PixelsOf(split, draws[i]), size);
  };
  for (size_t i = 0; i < kImagesAhead; ++i) prefetch(i);
  for (size_t i = 0; i < draws.size(); ++i) labels[i] = split.labels[draws[i].image];
  for (size_t i = 0; i < draws.size(); ++i, images += size) {
    if (split.floats.empty()) {
      prefetch(i + kImagesAhead);
      Scale(Augmented(split, draws[i], PixelsOf(split, draws[i]), augmented_.data()), size, images);
    } else if (const float* image = Augmented(split, draws[i], &split.floats[draws[i].image * size], images);
               image != images) {
      std::copy_n(image, size, images);
    }
    if (!mean_.empty()) Normalize(mean_.data(), deviation_.data(), size, images);
  }
}

}  // namespace lockstep::data
