#ifndef DATA_DATASET_H_
#define DATA_DATASET_H_

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

namespace lockstep::data {

class ImageSource;

struct Split {
  int64_t count = 0;
  int64_t height = 0;
  int64_t width = 0;
  int64_t channels = 0;
  std::vector<uint8_t> pixels;  // NHWC.
  std::vector<int64_t> labels;
  std::vector<float> floats;  // In place of `pixels`, for arrays that bytes can't hold. They are used as they are.
  std::shared_ptr<const ImageSource> source;  // In place of both, for images that are read when they are needed.
  bool source_has_floats = false;

  bool has_floats() const { return source_has_floats || !floats.empty(); }
  int64_t image_bytes() const { return height * width * channels; }
};

// By channel, of pixels scaled to 0-1 or of floats.
struct Statistics {
  std::vector<float> mean;
  std::vector<float> deviation;  // Of the population. 1 for a channel that never varies.
};

// Where a four-dimensional array has its channels.
enum class ArrayLayout { kAuto, kChannelsFirst, kChannelsLast };

struct Dataset {
  Split train;
  Split test;  // Has the training images' shape. Users' own data may have no test images.
  int64_t classes = 0;
  std::vector<std::string> class_names;
  std::string digest;    // Of the decoded content, so every packing of a data set has the same one.
  std::string location;  // The folder or file that was read.
  // What the user should be told, such as files that were passed over. Every process gets them; one should print them.
  std::vector<std::string> notes;
  Statistics statistics;  // If set, what to normalize by in place of the training split's own.
};

}  // namespace lockstep::data

#endif  // DATA_DATASET_H_
