#ifndef DATA_SOURCES_PUBLIC_DATA_H_
#define DATA_SOURCES_PUBLIC_DATA_H_

#include <filesystem>
#include <span>

#include "absl/status/statusor.h"
#include "data/dataset.h"
#include "data/size_limit.h"
#include "data/sources/catalog.h"

namespace lockstep::data {

// Reads one of `catalog` from a place that the user named. Any well-formed files do, with a note if they are not the
// official ones, unless they are another data set of the catalog.
absl::StatusOr<Dataset> ReadPublicData(const PublicDataset& wanted, std::span<const PublicDataset> catalog,
                                       const std::filesystem::path& place, const SizeLimit& limit);

// The same, but what isn't there is first downloaded into a subfolder.
absl::StatusOr<Dataset> ReadOrDownload(const PublicDataset& wanted, std::span<const PublicDataset> catalog,
                                       const std::filesystem::path& place, const SizeLimit& limit);

// Reads from Lockstep's own cache, downloading if need be. There, only the official content does.
absl::StatusOr<Dataset> ReadCached(const PublicDataset& wanted, const std::filesystem::path& cache,
                                   const SizeLimit& limit);

}  // namespace lockstep::data

#endif  // DATA_SOURCES_PUBLIC_DATA_H_
