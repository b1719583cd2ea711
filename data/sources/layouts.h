#ifndef DATA_SOURCES_LAYOUTS_H_
#define DATA_SOURCES_LAYOUTS_H_

#include <filesystem>

#include "absl/status/statusor.h"
#include "data/dataset.h"
#include "data/size_limit.h"
#include "data/sources/catalog.h"

namespace lockstep::data {

// Finds a public data set's files in or below `place`, in any of the ways that people keep them, and reads both splits.
// Sets nothing else but the location. The error is NotFound only if no folder has all the files.
absl::StatusOr<Dataset> FindAndRead(const PublicDataset& wanted, const std::filesystem::path& place,
                                    const SizeLimit& limit);

}  // namespace lockstep::data

#endif  // DATA_SOURCES_LAYOUTS_H_
