#ifndef DATA_DIGEST_H_
#define DATA_DIGEST_H_

#include <string>

#include "absl/status/statusor.h"
#include "data/dataset.h"

namespace lockstep::data {

// 32 hex digits that depend on the number of classes and on both splits' shapes, pixels and labels. Where the
// images are too many to read, their outline stands for the pixels, and 8 more digits for those of a sample of them.
//
// Every worker computes this at start-up, so it is AES-GMAC under a fixed key, which runs at the speed of memory where
// SHA-256 would take longer than the loading. It catches accidents, not forgery. Run folders store it: it can't change.
absl::StatusOr<std::string> ContentDigest(const Dataset& dataset);

}  // namespace lockstep::data

#endif  // DATA_DIGEST_H_
