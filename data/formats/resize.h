#ifndef DATA_FORMATS_RESIZE_H_
#define DATA_FORMATS_RESIZE_H_

#include <cstdint>

#include "data/dataset.h"

namespace lockstep::data {

// Scales each image's shorter side to `size` and keeps the middle square. The bytes are those that torchvision's
// Resize(size) and CenterCrop(size) give for a Pillow image.
Split Resized(const Split& split, int64_t size);

}  // namespace lockstep::data

#endif  // DATA_FORMATS_RESIZE_H_
