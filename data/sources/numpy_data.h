#ifndef DATA_SOURCES_NUMPY_DATA_H_
#define DATA_SOURCES_NUMPY_DATA_H_

#include <cstdint>
#include <filesystem>

#include "absl/status/statusor.h"
#include "data/dataset.h"
#include "data/size_limit.h"

namespace lockstep::data {

// As in DatasetOptions.
struct NumpyOptions {
  ArrayLayout layout = ArrayLayout::kAuto;
  int64_t classes = 0;
  bool for_testing = false;
  bool stream = false;
};

// Reads x_train and y_train, and x_test and y_test if they are there, from an .npz file, a folder with one, or a folder
// of .npy files. Sets all but the digest.
absl::StatusOr<Dataset> ReadNumpyData(const std::filesystem::path& place, const SizeLimit& limit,
                                      const NumpyOptions& options = {});

}  // namespace lockstep::data

#endif  // DATA_SOURCES_NUMPY_DATA_H_
