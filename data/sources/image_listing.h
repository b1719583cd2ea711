#ifndef DATA_SOURCES_IMAGE_LISTING_H_
#define DATA_SOURCES_IMAGE_LISTING_H_

#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

#include "absl/status/statusor.h"

namespace lockstep::data {

struct ImageFiles {
  std::vector<std::filesystem::path> files;
  std::vector<int64_t> labels;
};

struct ImageListing {
  std::vector<std::string> classes;
  ImageFiles train;  // Never empty.
  ImageFiles test;
  std::vector<std::string> notes;  // On what was passed over.
};

// Finds a folder for each class, either in `root` or in its folders for training and testing, and their images in the
// order of torchvision's ImageFolder. `for_testing` is as in DatasetOptions.
absl::StatusOr<ImageListing> ListImages(const std::filesystem::path& root, bool for_testing);

}  // namespace lockstep::data

#endif  // DATA_SOURCES_IMAGE_LISTING_H_
