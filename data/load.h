#ifndef DATA_LOAD_H_
#define DATA_LOAD_H_

#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "data/dataset.h"

namespace lockstep::data {

struct DatasetOptions {
  std::string name;  // One of DatasetNames().
  // Where the files are. If empty, a public data set is kept below CacheFolder() and downloaded when needed, from the
  // folder that the URL in LOCKSTEP_DATA_MIRROR names if that is set.
  std::filesystem::path data_dir;
  int64_t image_size =
      0;              // Scales the shorter side to this and cuts out the middle square. 0 leaves images as they are.
  int processes = 1;  // How many on this machine load a copy each, for the check that they fit its memory.
  ArrayLayout array_layout = ArrayLayout::kAuto;
  int64_t classes = 0;  // How many a model has, if more than the training labels of an array show.
  // For testing a model: one class will do, and a test split that is alone is read as the training split.
  bool for_testing = false;
  bool stream = false;  // Leaves an image folder or arrays on disk, as happens anyway to those that are large.
};

std::vector<std::string> DatasetNames();

// Never downloads or writes if `data_dir` is set.
absl::StatusOr<Dataset> LoadDataset(const DatasetOptions& options);

// Downloads a public data set into `data_dir` or the cache, unless it is there. Checks that any data set loads, and
// returns its location.
absl::StatusOr<std::filesystem::path> FetchDataset(const DatasetOptions& options);

}  // namespace lockstep::data

#endif  // DATA_LOAD_H_
