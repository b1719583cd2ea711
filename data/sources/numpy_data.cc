#include "data/sources/numpy_data.h"

#include <algorithm>
#include <cmath>
#include <optional>
#include <string>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "base/status.h"
#include "data/formats/unpack.h"
#include "data/image_source.h"
#include "data/sources/folder.h"
#include "data/sources/numpy_split.h"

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

struct SplitFiles {
  Blob images;
  Blob labels;
};

// Takes the arrays of the first of `splits` that is there.
absl::StatusOr<std::optional<SplitFiles>> TakeSplit(Members& arrays, const Names& splits, const fs::path& place) {
  for (const std::string& split : splits) {
    for (const ArrayNames& names : Spellings(split)) {
      const std::optional<Blob> images = Take(arrays, names.images);
      if (!images) continue;
      const std::optional<Blob> labels = Take(arrays, names.labels);
      if (!labels) return Invalid(place.string(), " has ", names.images, " but no ", names.labels, ".", kWayOut);
      return SplitFiles{*images, *labels};
    }
  }
  return std::nullopt;
}

// Both splits are pixels or both are floats, or they would be on two scales.
absl::Status ParseSplits(const SplitFiles& train, const std::optional<SplitFiles>& test, SplitOptions options,
                         Dataset& dataset) {
  const auto held = [](const Blob& images) { return images.mapped ? 0 : images.bytes.size(); };
  RETURN_IF_ERROR(options.limit.Check(dataset.location, held(train.images) + (test ? held(test->images) : 0)));
  ASSIGN_OR_RETURN(dataset.train, ParseNumpySplit(train.images, train.labels, options));
  if (!test) return absl::OkStatus();
  options.keep_floats = dataset.train.has_floats();
  ASSIGN_OR_RETURN(dataset.test, ParseNumpySplit(test->images, test->labels, options));
  if (!dataset.train.has_floats() && dataset.test.has_floats()) {
    options.keep_floats = true;
    ASSIGN_OR_RETURN(dataset.train, ParseNumpySplit(train.images, train.labels, options));
  }
  if (dataset.train.has_floats() == dataset.test.has_floats()) return absl::OkStatus();
  return Invalid("of ", train.images.name, " and ", test->images.name,
                 ", one holds 8-bit pixels and the other floats.\nSave both splits alike.");
}

absl::Status NumberClasses(int64_t model_classes, Dataset& dataset) {
  const int64_t trained = std::ranges::max(dataset.train.labels) + 1, known = std::max(trained, model_classes);
  dataset.classes = trained;
  for (int64_t image = 0; image < dataset.test.count; ++image) {
    const int64_t label = dataset.test.labels[image];
    if (label >= known) {
      return Invalid(dataset.location, " gives test image ", image, " the label ", label, ", but the classes are 0 to ",
                     known - 1,
                     ".\nNumber the classes alike in both splits, or say how many there are with --classes.");
    }
    dataset.classes = std::max(dataset.classes, label + 1);
  }
  for (int64_t label = 0; label < dataset.classes; ++label) dataset.class_names.push_back(absl::StrCat(label));
  return absl::OkStatus();
}

std::string NamesOf(const Members& arrays) {
  return absl::StrJoin(arrays, ", ", [](std::string* out, const auto& array) { out->append(array.first); });
}

}  // namespace

absl::StatusOr<Dataset> ReadNumpyData(const fs::path& place, const SizeLimit& limit, const NumpyOptions& options) {
  fs::path location = place;
  absl::StatusOr<Members> arrays = ReadArrays(location, limit);
  if (!arrays.ok()) {
    return absl::StrContains(arrays.status().message(), '\n') ? arrays.status()
                                                              : Invalid(arrays.status().message(), kWayOut);
  }
  Dataset dataset = {.location = location};
  const std::string present = arrays->empty() ? "no arrays" : NamesOf(*arrays);
  ASSIGN_OR_RETURN(std::optional<SplitFiles> train, TakeSplit(*arrays, {"train", ""}, location));
  ASSIGN_OR_RETURN(std::optional<SplitFiles> test, TakeSplit(*arrays, {"val", "valid", "test"}, location));
  if (!train && options.for_testing) std::swap(train, test);
  if (!train) return Invalid(location.string(), " has no x_train; it has ", present, ".", kWayOut);
  RETURN_IF_ERROR(
      ParseSplits(*train, test, {.layout = options.layout, .limit = limit, .stream = options.stream}, dataset));
  RETURN_IF_ERROR(NumberClasses(options.classes, dataset));
  if (dataset.train.has_floats()) {
    float least = INFINITY, most = -INFINITY;
    RETURN_IF_ERROR(ForEachChunk(dataset.train, [&](const Split& chunk) {
      for (const float value : chunk.floats) least = std::min(least, value), most = std::max(most, value);
    }));
    dataset.notes.push_back(
        absl::StrCat(location.string(), " holds floats from ", least, " to ", most, ", which are not divided by 255."));
  }
  if (!arrays->empty())
    dataset.notes.push_back(absl::StrCat("not used from ", location.string(), ": ", NamesOf(*arrays), "."));
  return dataset;
}

}  // namespace lockstep::data
