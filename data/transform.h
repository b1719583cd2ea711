#ifndef DATA_TRANSFORM_H_
#define DATA_TRANSFORM_H_

#include <cstdint>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "data/dataset.h"
#include "data/formats/resize.h"

namespace lockstep::data {

// What is done to images besides scaling them to 0-1: torchvision's RandomCrop or RandomResizedCrop,
// RandomHorizontalFlip and Normalize.
struct Transform {
  bool normalize = false;  // Each channel, by the data set's statistics.
  int crop_padding = 0;    // Black pixels on each side, before a random crop back to the image's size.
  bool flip = false;
  double least_area = 0;  // RandomResizedCrop's `scale` is from this to 1. With 0 there is none.
};

// Which image a sample is, and its random choices.
struct Draw {
  int64_t image = 0;
  // The crop's corner, from the image's own: each between -crop_padding and crop_padding.
  int32_t top = 0;
  int32_t left = 0;
  bool flip = false;
  uint64_t seed = 0;  // For what depends on the image's size.
};

// An epoch's samples, one replica's after the other's. The choices depend only on seed, epoch, replica and position.
std::vector<Draw> DrawEpoch(std::span<const int64_t> order, int replicas, uint64_t seed, int64_t epoch,
                            const Transform& transform);

// The part of an image that RandomResizedCrop keeps. It is the same on every machine, as are the statistics below.
Rectangle DrawResizedCrop(const Draw& draw, int64_t height, int64_t width, double least_area);

// Of about 10,000 images, evenly spaced, if they are too many to read.
absl::StatusOr<Statistics> ReadChannelStatistics(const Split& split);
// For a split that is in memory.
inline Statistics ChannelStatistics(const Split& split) { return ReadChannelStatistics(split).value(); }

}  // namespace lockstep::data

#endif  // DATA_TRANSFORM_H_
