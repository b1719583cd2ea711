#ifndef DATA_SOURCES_IMAGE_FOLDER_H_
#define DATA_SOURCES_IMAGE_FOLDER_H_

#include <cstdint>
#include <filesystem>

#include "absl/status/statusor.h"
#include "data/dataset.h"
#include "data/size_limit.h"

namespace lockstep::data {

// Reads torchvision's ImageFolder layout, as ListImages finds it. Decodes on every core. With an `image_size` of 0 all
// images must have one size. Sets all but the digest. With `stream`, or if they would fill the memory, the images stay
// in their files.
absl::StatusOr<Dataset> ReadImageFolder(const std::filesystem::path& root, int64_t image_size, const SizeLimit& limit,
                                        bool for_testing = false, bool stream = false);

}  // namespace lockstep::data

#endif  // DATA_SOURCES_IMAGE_FOLDER_H_
