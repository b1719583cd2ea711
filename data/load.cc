#include "data/load.h"

#include <cstdlib>
#include <new>

#include "absl/strings/str_join.h"
#include "base/files.h"
#include "base/status.h"
#include "base/text.h"
#include "data/digest.h"
#include "data/formats/resize.h"
#include "data/image_source.h"
#include "data/sampler.h"
#include "data/size_limit.h"
#include "data/sources/catalog.h"
#include "data/sources/image_folder.h"
#include "data/sources/numpy_data.h"
#include "data/sources/public_data.h"
#include "data/sources/sample.h"

namespace lockstep::data {
namespace {

constexpr char kSample[] = "fashion-mnist-sample";
constexpr char kImageFolder[] = "image-folder";
constexpr char kNumpy[] = "numpy";
constexpr int64_t kMaxImageSize = 4096;

enum class Missing { kFail, kDownload };

absl::StatusOr<Dataset> Read(const DatasetOptions& options, Missing missing, const SizeLimit& limit) {
  const std::filesystem::path& place = options.data_dir;
  if (const PublicDataset* listed = FindInCatalog(options.name)) {
    PublicDataset wanted = *listed;
    if (const char* mirror = std::getenv("LOCKSTEP_DATA_MIRROR"); mirror != nullptr && *mirror != '\0')
      wanted.mirrors = {mirror};
    if (place.empty()) return ReadCached(wanted, CacheFolder() / "data", limit);
    return missing == Missing::kDownload ? ReadOrDownload(wanted, Catalog(), place, limit)
                                         : ReadPublicData(wanted, Catalog(), place, limit);
  }
  if (options.name == kSample) return ReadSample();
  if (options.name != kImageFolder && options.name != kNumpy) {
    return Invalid("there is no data set '", options.name, "'.", DidYouMean(options.name, DatasetNames()),
                   "\nThe choices are ", absl::StrJoin(DatasetNames(), ", "), ".");
  }
  if (place.empty())
    return Invalid("the data set ", options.name,
                   " is your own files, and none were named.\nName them with --data-dir.");
  if (options.name == kImageFolder)
    return ReadImageFolder(place, options.image_size, limit, options.for_testing, options.stream);
  return ReadNumpyData(place, limit, {options.array_layout, options.classes, options.for_testing, options.stream});
}

std::string ShapeOf(const Split& split) {
  return absl::StrCat(split.height, " x ", split.width, " x ", split.channels);
}

class ResizedSource final : public ImageSource {
 public:
  ResizedSource(Split split, int64_t size) : split_(std::move(split)), size_(size) {}

  absl::StatusOr<Split> Read(int64_t index) const override {
    ASSIGN_OR_RETURN(const Split image, ReadImage(split_, index));
    return Resized(image, size_);
  }

 private:
  const Split split_;
  const int64_t size_;
};

absl::Status Resize(Dataset& dataset, int64_t size, const SizeLimit& limit) {
  const double bytes = 1.0 * (dataset.train.count + dataset.test.count) * size * size * dataset.train.channels;
  // Data that was held in memory is small, so a size that makes it this large is a mistake.
  if (dataset.train.source == nullptr && bytes > kMaxDatasetBytes)
    return limit.Check(absl::StrCat(dataset.location, " at an image size of ", size), bytes);
  for (Split* split : {&dataset.train, &dataset.test}) {
    if (split->count == 0 || (split->height == size && split->width == size)) continue;
    if (split->has_floats()) {
      return Invalid(dataset.location, " holds floats, and image_size scales only 8-bit images.\n",
                     "Scale them before you save them, and pass --image-size=0.");
    }
    if (limit.LeavesRoom(bytes) && split->source == nullptr) {
      *split = Resized(*split, size);
    } else {
      Split resized = {
          .count = split->count, .height = size, .width = size, .channels = split->channels, .labels = split->labels};
      resized.source = std::make_shared<ResizedSource>(std::move(*split), size);
      *split = std::move(resized);
    }
    dataset.digest.clear();
  }
  return absl::OkStatus();
}

absl::StatusOr<Dataset> Load(const DatasetOptions& options, Missing missing) try {
  if (options.image_size < 0 || options.image_size > kMaxImageSize) {
    return Invalid("the image size is ", options.image_size, ".\nChoose from 1 to ", kMaxImageSize,
                   ", or 0 to leave images as they are.");
  }
  const SizeLimit limit(options.processes);
  ASSIGN_OR_RETURN(Dataset dataset, Read(options, missing, limit));
  if (options.image_size > 0) RETURN_IF_ERROR(Resize(dataset, options.image_size, limit));
  const Split& train = dataset.train;
  if (train.count > kMaxSamples)
    return Invalid(dataset.location, " holds ", train.count, " training images.\nThe limit is ", kMaxSamples, ".");
  if (dataset.test.count == 0)
    dataset.test = {.height = train.height, .width = train.width, .channels = train.channels};
  if (ShapeOf(dataset.test) != ShapeOf(train)) {
    return Invalid("the training images in ", dataset.location, " are ", ShapeOf(train), ", but the test images are ",
                   ShapeOf(dataset.test), ".\nGive both the same shape.");
  }
  if (dataset.digest.empty()) {
    ASSIGN_OR_RETURN(dataset.digest, ContentDigest(dataset));
  }
  return dataset;
} catch (const std::bad_alloc&) {
  return absl::ResourceExhaustedError(absl::StrCat("memory ran out while loading the data set ", options.name,
                                                   ".\nUse fewer or smaller images, or raise `ulimit -v`."));
}

}  // namespace

std::vector<std::string> DatasetNames() {
  std::vector<std::string> names;
  for (const PublicDataset& dataset : Catalog()) names.push_back(dataset.name);
  names.insert(names.end(), {kSample, kImageFolder, kNumpy});
  return names;
}

absl::StatusOr<Dataset> LoadDataset(const DatasetOptions& options) { return Load(options, Missing::kFail); }

absl::StatusOr<std::filesystem::path> FetchDataset(const DatasetOptions& options) {
  ASSIGN_OR_RETURN(const Dataset dataset, Load(options, Missing::kDownload));
  for (const std::string& note : dataset.notes) PrintNote(note);
  return dataset.location;
}

}  // namespace lockstep::data
