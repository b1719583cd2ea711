#ifndef DATA_TRANSFORM_H_
#define DATA_TRANSFORM_H_

#include <cstdint>
#include <span>
#include <vector>

#include "data/dataset.h"

namespace lockstep::data {

// What is done to images besides scaling them to 0-1: torchvision's RandomCrop, RandomHorizontalFlip and Normalize.
struct Transform {
  bool normalize = false;  // Each channel, by the data set's statistics.
  int crop_padding = 0;    // Black pixels on each side, before a random crop back to the image's size.
  bool flip = false;
};

// Which image a sample is, and its random choices.
struct Draw {
  int64_t image = 0;
  // The crop's corner, from the image's own: each between -crop_padding and crop_padding.
  int32_t top = 0;
  int32_t left = 0;
  bool flip = false;
};

// An epoch's samples, one replica's after the other's. The choices depend only on seed, epoch, replica and position.
std::vector<Draw> DrawEpoch(std::span<const int64_t> order, int replicas, uint64_t seed, int64_t epoch,
                            const Transform& transform);

// The result is the same on every machine.
Statistics ChannelStatistics(const Split& split);

}  // namespace lockstep::data

#endif  // DATA_TRANSFORM_H_
