#ifndef DATA_FORMATS_CIFAR_H_
#define DATA_FORMATS_CIFAR_H_

#include <span>

#include "absl/status/statusor.h"
#include "data/dataset.h"
#include "data/formats/unpack.h"

namespace lockstep::data {

// Both join decompressed batch files of CIFAR-10 into one split.
absl::StatusOr<Split> ParseCifarBinary(std::span<const Blob> batches);
absl::StatusOr<Split> ParseCifarPickles(std::span<const Blob> batches);

}  // namespace lockstep::data

#endif  // DATA_FORMATS_CIFAR_H_
