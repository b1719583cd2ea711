#ifndef DATA_SOURCES_NUMPY_SPLIT_H_
#define DATA_SOURCES_NUMPY_SPLIT_H_

#include "absl/status/statusor.h"
#include "data/dataset.h"
#include "data/formats/unpack.h"
#include "data/size_limit.h"

namespace lockstep::data {

struct SplitOptions {
  ArrayLayout layout = ArrayLayout::kAuto;
  bool keep_floats = false;  // Even those that are 8-bit pixels.
  SizeLimit limit = SizeLimit();
  bool stream = false;  // Leaves the images in their blob, as happens anyway to a large one that is mapped.
};

// Makes a split from two .npy files. Values of any type become pixels if bytes can hold them with nothing lost. Other
// floats stay as they are.
absl::StatusOr<Split> ParseNumpySplit(const Blob& images, const Blob& labels, const SplitOptions& options = {});

}  // namespace lockstep::data

#endif  // DATA_SOURCES_NUMPY_SPLIT_H_
