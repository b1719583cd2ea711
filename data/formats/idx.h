#ifndef DATA_FORMATS_IDX_H_
#define DATA_FORMATS_IDX_H_

#include <cstdint>

#include "absl/status/statusor.h"
#include "data/dataset.h"
#include "data/formats/unpack.h"

namespace lockstep::data {

// Reads a pair of decompressed files in MNIST's format.
absl::StatusOr<Split> ParseIdx(const Blob& images, const Blob& labels, int64_t classes);

}  // namespace lockstep::data

#endif  // DATA_FORMATS_IDX_H_
