#ifndef DATA_SOURCES_SAMPLE_H_
#define DATA_SOURCES_SAMPLE_H_

#include "absl/status/statusor.h"
#include "data/dataset.h"

namespace lockstep::data {

// The files of data/sample, which are built into the program. Sets all but the digest.
absl::StatusOr<Dataset> ReadSample();

}  // namespace lockstep::data

#endif  // DATA_SOURCES_SAMPLE_H_
