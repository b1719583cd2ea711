#include "data/sources/layouts.h"

#include <algorithm>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "base/status.h"
#include "data/formats/cifar.h"
#include "data/formats/idx.h"
#include "data/formats/unpack.h"
#include "data/sources/folder.h"

namespace lockstep::data {
namespace {

namespace fs = std::filesystem;
using Names = std::vector<std::string>;

// One set of files that a data set is published as.
struct Version {
  Names files;  // Those of the training split come first.
  size_t training_files;
  std::string subfolder;
  std::string archive;
  absl::StatusOr<Split> (*parse)(std::span<const Blob>);
};

std::vector<Version> VersionsOf(const PublicDataset& dataset) {
  if (dataset.format == PublicDataset::Format::kIdx) {
    return {{.files = {"train-images-idx3-ubyte", "train-labels-idx1-ubyte", "t10k-images-idx3-ubyte",
                       "t10k-labels-idx1-ubyte"},
             .training_files = 2,
             .subfolder = "raw",
             .parse = [](std::span<const Blob> files) { return ParseIdx(files[0], files[1], /*classes=*/10); }}};
  }
  const Names pickles = {"data_batch_1", "data_batch_2", "data_batch_3", "data_batch_4", "data_batch_5", "test_batch"};
  Names binary = pickles;
  for (std::string& name : binary) name += ".bin";
  return {{binary, 5, "cifar-10-batches-bin", "cifar-10-binary.tar", ParseCifarBinary},
          {pickles, 5, "cifar-10-batches-py", "cifar-10-python.tar", ParseCifarPickles}};
}

std::optional<fs::path> FindFile(const fs::path& folder, const std::string& name) {
  // Some unpackers restore the names that MNIST's files had before they were gzipped.
  for (const std::string& spelling : {name, absl::StrReplaceAll(name, {{"-idx", ".idx"}})}) {
    for (const char* suffix : {"", ".gz", ".xz", ".bz2", ".zst"}) {
      if (fs::path path = folder / (spelling + suffix); IsFile(path)) return path;
    }
  }
  return std::nullopt;
}

// The subfolders that are named after the data set, then `place` itself.
absl::StatusOr<std::vector<fs::path>> LikelyFolders(const PublicDataset& wanted, const fs::path& place) {
  ASSIGN_OR_RETURN(const Names entries, ListFolder(place));
  std::vector<fs::path> folders;
  for (const std::string& entry : entries) {
    std::string plain = absl::AsciiStrToLower(entry);
    std::erase_if(plain, [](char letter) { return !absl::ascii_isalnum(letter); });
    if (std::ranges::count(wanted.folder_names, plain) > 0) folders.push_back(place / entry);
  }
  folders.push_back(place);
  return folders;
}

absl::StatusOr<Dataset> Parse(const Version& version, std::span<const Blob> files, const fs::path& location,
                              const SizeLimit& limit) {
  double bytes = 0;
  for (const Blob& file : files) bytes += file.bytes.size();
  RETURN_IF_ERROR(limit.Check(location.string(), bytes));
  Dataset dataset = {.location = location};
  ASSIGN_OR_RETURN(dataset.train, version.parse(files.first(version.training_files)));
  ASSIGN_OR_RETURN(dataset.test, version.parse(files.subspan(version.training_files)));
  return dataset;
}

Names MissingFiles(const Version& version, const fs::path& folder) {
  Names missing = version.files;
  std::erase_if(missing, [&](const std::string& name) { return FindFile(folder, name).has_value(); });
  return missing;
}

absl::StatusOr<Dataset> ReadFolder(const Version& version, const fs::path& folder, const SizeLimit& limit) {
  std::vector<Blob> files;
  for (const std::string& name : version.files) {
    ASSIGN_OR_RETURN(files.emplace_back(), ReadDecompressed(FindFile(folder, name).value_or(folder / name), limit));
  }
  return Parse(version, files, folder, limit);
}

absl::StatusOr<Members> ReadMembers(std::span<const Version> versions, const fs::path& path, const SizeLimit& limit) {
  ASSIGN_OR_RETURN(const Blob archive, ReadDecompressed(path, limit));
  return ReadArchive(
      archive,
      [&](std::string_view name) {
        return std::ranges::any_of(versions,
                                   [&](const Version& version) { return std::ranges::count(version.files, name) > 0; });
      },
      limit);
}

absl::StatusOr<Dataset> ReadFromArchive(std::span<const Version> versions, const fs::path& path,
                                        const SizeLimit& limit) {
  ASSIGN_OR_RETURN(Members members, ReadMembers(versions, path, limit));
  for (const Version& version : versions) {
    std::vector<Blob> files;
    for (const std::string& name : version.files) {
      if (members.contains(name)) files.push_back(members[name]);
    }
    if (files.size() == version.files.size()) return Parse(version, files, path, limit);
  }
  return Invalid(path.string(), " doesn't hold all of ", absl::StrJoin(versions[0].files, ", "), ".");
}

}  // namespace

absl::StatusOr<Dataset> FindAndRead(const PublicDataset& wanted, const fs::path& place, const SizeLimit& limit) {
  const std::vector<Version> versions = VersionsOf(wanted);
  if (IsFile(place)) {
    if (versions[0].archive.empty())
      return absl::FailedPreconditionError(
          absl::StrCat(place.string(), " is a file.\nGive --data-dir the folder of ", wanted.name, "'s files."));
    return ReadFromArchive(versions, place, limit);
  }
  ASSIGN_OR_RETURN(const std::vector<fs::path> likely, LikelyFolders(wanted, place));
  std::string incomplete;
  Names subfolders = {wanted.name + "/"};
  for (const Version& version : versions) {
    subfolders.push_back(version.subfolder + "/");
    for (const fs::path& parent : likely) {
      for (const fs::path& folder : {parent, parent / version.subfolder}) {
        const Names missing = MissingFiles(version, folder);
        if (missing.empty()) return ReadFolder(version, folder, limit);
        if (incomplete.empty() && missing.size() < version.files.size()) {
          incomplete = absl::StrCat(folder.string(), " lacks ", wanted.name, "'s ", absl::StrJoin(missing, ", "), ".");
        }
      }
    }
  }
  for (const Version& version : versions) {
    for (const fs::path& folder : likely) {
      const auto archive = version.archive.empty() ? std::nullopt : FindFile(folder, version.archive);
      if (archive) return ReadFromArchive({&version, 1}, *archive, limit);
    }
  }
  if (!incomplete.empty()) return absl::NotFoundError(incomplete);
  return absl::NotFoundError(absl::StrCat("there is no ", wanted.name, " in ", place.string(), ": ",
                                          versions[0].files[0], " is neither there nor below it in ",
                                          absl::StrJoin(subfolders, " or "), "."));
}

}  // namespace lockstep::data
