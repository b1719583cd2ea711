#include "data/sources/public_data.h"

#include "base/status.h"
#include "base/text.h"
#include "data/digest.h"
#include "data/sources/download.h"
#include "data/sources/layouts.h"

namespace lockstep::data {
namespace {

namespace fs = std::filesystem;

template <typename... Pieces>
absl::Status WithWayOut(const absl::Status& status, const Pieces&... pieces) {
  return {status.code(), absl::StrCat(status.message(), "\n", pieces...)};
}

absl::StatusOr<Dataset> Read(const PublicDataset& wanted, const fs::path& place, const SizeLimit& limit) {
  ASSIGN_OR_RETURN(Dataset dataset, FindAndRead(wanted, place, limit));
  dataset.class_names = wanted.class_names;
  dataset.classes = wanted.class_names.size();
  ASSIGN_OR_RETURN(dataset.digest, ContentDigest(dataset));
  return dataset;
}

absl::Status DownloadBelow(const PublicDataset& wanted, const fs::path& place) {
  absl::Status status = Download(wanted.files, wanted.mirrors, place / wanted.name);
  if (status.ok()) return status;
  return WithWayOut(status, absl::IsUnavailable(status)
                                ? "Run `lockstep fetch` on a machine with a network, or name a copy with --data-dir, "
                                  "or set LOCKSTEP_DATA_MIRROR."
                                : "Name a writable folder with room, by --data-dir or LOCKSTEP_CACHE.");
}

}  // namespace

absl::StatusOr<Dataset> ReadPublicData(const PublicDataset& wanted, std::span<const PublicDataset> catalog,
                                       const fs::path& place, const SizeLimit& limit) {
  absl::StatusOr<Dataset> dataset = Read(wanted, place, limit);
  const std::string fetch =
      absl::StrCat("run `lockstep fetch` on the experiment with --data-dir=", ShellQuoted(place.string()));
  if (absl::IsNotFound(dataset.status()))
    return WithWayOut(dataset.status(), "Name the folder that has the files, or ", fetch, ".");
  if (absl::IsInvalidArgument(dataset.status()))
    return WithWayOut(dataset.status(), "Replace it, or delete it and ", fetch, ".");
  if (!dataset.ok() || dataset->digest == wanted.digest) return dataset;
  for (const PublicDataset& other : catalog) {
    if (dataset->digest != other.digest) continue;
    return absl::NotFoundError(absl::StrCat(dataset->location, " holds ", other.name, ", not ", wanted.name,
                                            ".\nName the data set ", other.name,
                                            " in the experiment, or give --data-dir a folder with ", wanted.name, "."));
  }
  dataset->notes.push_back(absl::StrCat("the files in ", dataset->location, " are not the official ", wanted.name,
                                        ": they hold ", dataset->train.count, " training and ", dataset->test.count,
                                        " test images, with the digest ", dataset->digest, "."));
  return dataset;
}

absl::StatusOr<Dataset> ReadOrDownload(const PublicDataset& wanted, std::span<const PublicDataset> catalog,
                                       const fs::path& place, const SizeLimit& limit) {
  absl::StatusOr<Dataset> dataset = ReadPublicData(wanted, catalog, place, limit);
  if (!absl::IsNotFound(dataset.status())) return dataset;
  RETURN_IF_ERROR(DownloadBelow(wanted, place));
  return ReadPublicData(wanted, catalog, place, limit);
}

absl::StatusOr<Dataset> ReadCached(const PublicDataset& wanted, const fs::path& cache, const SizeLimit& limit) {
  const fs::path folder = cache / wanted.name;
  absl::StatusOr<Dataset> dataset = Read(wanted, folder, limit);
  if (absl::IsNotFound(dataset.status()) || absl::IsFailedPrecondition(dataset.status())) {
    RETURN_IF_ERROR(DownloadBelow(wanted, cache));
    dataset = Read(wanted, folder, limit);
  }
  if (absl::IsInvalidArgument(dataset.status()))
    return WithWayOut(dataset.status(), "Delete it and run again to download it.");
  if (dataset.ok() && dataset->digest != wanted.digest) {
    return Invalid("the files in ", folder.string(), " are not the official ", wanted.name,
                   ".\nDelete that folder and run again to download them.");
  }
  return dataset;
}

}  // namespace lockstep::data
