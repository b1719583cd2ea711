#ifndef DATA_IMAGE_FOLDER_H_
#define DATA_IMAGE_FOLDER_H_

#include <cstdint>
#include <filesystem>

#include "absl/status/statusor.h"
#include "data/dataset.h"
#include "data/size_limit.h"

namespace lockstep::data {

// Reads torchvision's ImageFolder layout, in its order: a folder for each class, either in `root`, or in its `train`
// and its `val` or `test`. Decodes on every core. With an `image_size` of 0 all images must have one size.
// Sets all but the digest.
absl::StatusOr<Dataset> ReadImageFolder(const std::filesystem::path& root, int64_t image_size, const SizeLimit& limit);

}  // namespace lockstep::data

#endif  // DATA_IMAGE_FOLDER_H_
