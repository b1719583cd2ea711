#ifndef DATA_NUMPY_SPLIT_H_
#define DATA_NUMPY_SPLIT_H_

#include "absl/status/statusor.h"
#include "data/dataset.h"
#include "data/unpack.h"

namespace lockstep::data {

// Makes a split from two .npy files. Pixels of any type are taken if they can be held as bytes with nothing lost.
absl::StatusOr<Split> ParseNumpySplit(const Blob& images, const Blob& labels);

}  // namespace lockstep::data

#endif  // DATA_NUMPY_SPLIT_H_
