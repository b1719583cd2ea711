#include "data/numpy_data.h"

#include <algorithm>
#include <optional>
#include <string>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "base/status.h"
#include "data/folder.h"
#include "data/numpy_split.h"
#include "data/unpack.h"

namespace lockstep::data {
namespace {

namespace fs = std::filesystem;
using Names = std::vector<std::string>;

constexpr std::string_view kWayOut =
    "\nSave the data as numpy.savez(FILE, x_train=..., y_train=..., x_test=..., y_test=...) and name it with "
    "--data-dir.";

struct ArrayNames {
  std::string images;
  std::string labels;
};

// Keras's names come first.
std::vector<ArrayNames> Spellings(const std::string& split) {
  if (split.empty()) return {{"x", "y"}, {"images", "labels"}};
  return {{"x_" + split, "y_" + split}, {split + "_x", split + "_y"}, {split + "_images", split + "_labels"}};
}

bool IsNpy(std::string_view name) { return absl::EndsWithIgnoreCase(name, ".npy"); }

absl::StatusOr<Members> ReadNpz(const fs::path& path, const SizeLimit& limit) {
  if (IsNpy(path.string())) return Invalid(path.string(), " is a single array, and images need labels.");
  ASSIGN_OR_RETURN(const Blob archive, MapFile(path));
  return ReadArchive(archive, IsNpy, limit);
}

// Moves `place` to the .npz file if that is what a folder holds.
absl::StatusOr<Members> ReadArrays(fs::path& place, const SizeLimit& limit) {
  if (!IsFolder(place)) return ReadNpz(place, limit);
  ASSIGN_OR_RETURN(const Names names, ListFolder(place));
  Members arrays;
  Names archives;
  for (const std::string& name : names) {
    if (absl::EndsWithIgnoreCase(name, ".npz")) archives.push_back(name);
    if (!IsNpy(name)) continue;
    ASSIGN_OR_RETURN(arrays[name], MapFile(place / name));
  }
  if (archives.empty()) return arrays;
  if (archives.size() > 1 || !arrays.empty()) {
    return absl::FailedPreconditionError(absl::StrCat(
        place.string(), " holds ", absl::StrJoin(archives, ", "), arrays.empty() ? "" : " and .npy files too",
        ".\nGive --data-dir one .npz file, or a folder with only .npy files."));
  }
  place /= archives[0];
  return ReadNpz(place, limit);
}

std::optional<Blob> Take(Members& arrays, const std::string& name) {
  const auto found = std::ranges::find_if(
      arrays, [&](const auto& array) { return absl::EqualsIgnoreCase(array.first, name + ".npy"); });
  if (found == arrays.end()) return std::nullopt;
  return arrays.extract(found).mapped();
}

// Takes the arrays of the first of `splits` that is there, and adds their size to `held`. With none, the split is
// empty.
absl::StatusOr<Split> TakeSplit(Members& arrays, const Names& splits, const fs::path& place, const SizeLimit& limit,
                                double& held) {
  for (const std::string& split : splits) {
    for (const ArrayNames& names : Spellings(split)) {
      const std::optional<Blob> images = Take(arrays, names.images);
      if (!images) continue;
      const std::optional<Blob> labels = Take(arrays, names.labels);
      if (!labels) return Invalid(place.string(), " has ", names.images, " but no ", names.labels, ".", kWayOut);
      held += images->bytes.size();
      RETURN_IF_ERROR(limit.Check(place.string(), held));
      return ParseNumpySplit(*images, *labels);
    }
  }
  return Split();
}

std::string NamesOf(const Members& arrays) {
  return absl::StrJoin(arrays, ", ", [](std::string* out, const auto& array) { out->append(array.first); });
}

}  // namespace

absl::StatusOr<Dataset> ReadNumpyData(const fs::path& place, const SizeLimit& limit) {
  fs::path location = place;
  absl::StatusOr<Members> arrays = ReadArrays(location, limit);
  if (!arrays.ok()) {
    return absl::StrContains(arrays.status().message(), '\n') ? arrays.status()
                                                              : Invalid(arrays.status().message(), kWayOut);
  }
  Dataset dataset = {.location = location};
  double held = 0;
  ASSIGN_OR_RETURN(dataset.train, TakeSplit(*arrays, {"train", ""}, location, limit, held));
  if (dataset.train.count == 0) {
    return Invalid(location.string(), " has no x_train; it has ", arrays->empty() ? "no arrays" : NamesOf(*arrays), ".",
                   kWayOut);
  }
  ASSIGN_OR_RETURN(dataset.test, TakeSplit(*arrays, {"val", "valid", "test"}, location, limit, held));
  if (!arrays->empty())
    dataset.notes.push_back(absl::StrCat("not used from ", location.string(), ": ", NamesOf(*arrays), "."));

  dataset.classes = std::ranges::max(dataset.train.labels) + 1;
  const auto unknown =
      std::ranges::find_if(dataset.test.labels, [&](int64_t label) { return label >= dataset.classes; });
  if (unknown != dataset.test.labels.end()) {
    return Invalid(location.string(), " gives test image ", unknown - dataset.test.labels.begin(), " the label ",
                   *unknown, ", but the training images' classes are 0 to ", dataset.classes - 1,
                   ".\nNumber the classes alike in both splits.");
  }
  for (int64_t label = 0; label < dataset.classes; ++label) dataset.class_names.push_back(absl::StrCat(label));
  return dataset;
}

}  // namespace lockstep::data
