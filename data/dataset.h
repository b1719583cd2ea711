#ifndef DATA_DATASET_H_
#define DATA_DATASET_H_

#include <cstdint>
#include <string>
#include <vector>

namespace lockstep::data {

struct Split {
  int64_t count = 0;
  int64_t height = 0;
  int64_t width = 0;
  int64_t channels = 0;
  std::vector<uint8_t> pixels;  // NHWC.
  std::vector<int64_t> labels;

  int64_t image_bytes() const { return height * width * channels; }
};

struct Dataset {
  Split train;
  Split test;  // Has the training images' shape. Users' own data may have no test images.
  int64_t classes = 0;
  std::vector<std::string> class_names;
  std::string digest;    // Of the decoded content, so every packing of a data set has the same one.
  std::string location;  // The folder or file that was read.
  // What the user should be told, such as files that were passed over. Every process gets them; one should print them.
  std::vector<std::string> notes;
};

}  // namespace lockstep::data

#endif  // DATA_DATASET_H_
