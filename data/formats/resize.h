#ifndef DATA_FORMATS_RESIZE_H_
#define DATA_FORMATS_RESIZE_H_

#include <cstdint>

#include "data/dataset.h"

namespace lockstep::data {

// Scales each image's shorter side to `size` and keeps the middle square. The bytes are those that torchvision's
// Resize(size) and CenterCrop(size) give for a Pillow image.
Split Resized(const Split& split, int64_t size);

struct Rectangle {
  int64_t top = 0;
  int64_t left = 0;
  int64_t height = 0;
  int64_t width = 0;
};

// Scales a part of each image to `height` x `width`, to the bytes of torchvision's resized_crop for a Pillow image.
Split ResizedCrop(const Split& split, Rectangle part, int64_t height, int64_t width);

}  // namespace lockstep::data

#endif  // DATA_FORMATS_RESIZE_H_
