#include "data/sources/image_folder.h"

#include <sched.h>

#include <algorithm>
#include <atomic>
#include <future>
#include <map>
#include <mutex>
#include <string>
#include <vector>

#include "base/status.h"
#include "data/formats/image.h"
#include "data/formats/resize.h"
#include "data/formats/unpack.h"
#include "data/sources/image_listing.h"

namespace lockstep::data {
namespace {

namespace fs = std::filesystem;

absl::StatusOr<Split> ReadImage(const fs::path& file, int64_t image_size, const SizeLimit& limit) {
  const absl::StatusOr<Blob> blob = MapFile(file);
  absl::StatusOr<Split> image = blob.ok() ? DecodeImage(*blob, limit) : blob.status();
  if (absl::IsResourceExhausted(image.status())) return image;
  if (!image.ok()) return Invalid(image.status().message(), "\nReplace it with a PNG or JPEG, or remove it.");
  if (image_size == 0 || (image->height == image_size && image->width == image_size)) return image;
  return Resized(*image, image_size);
}

// Runs job(0) to job(count - 1) on all cores. Returns the failure with the lowest index, whatever the timing.
absl::Status RunInParallel(int64_t count, absl::FunctionRef<absl::Status(int64_t)> job) {
  std::atomic<int64_t> next = 0;
  std::mutex mutex;
  std::map<int64_t, absl::Status> failures;
  const auto work = [&] {
    for (int64_t index = next++; index < count; index = next++) {
      const absl::Status status = job(index);
      if (status.ok()) continue;
      next = count;
      const std::scoped_lock lock(mutex);
      failures[index] = status;
    }
  };
  cpu_set_t allowed;
  const int64_t cores = sched_getaffinity(0, sizeof(allowed), &allowed) == 0 ? CPU_COUNT(&allowed) : 1;
  std::vector<std::future<void>> helpers;
  // `deferred` is for when no more threads may be started.
  for (int64_t i = 1; i < std::min(cores, count); ++i)
    helpers.push_back(std::async(std::launch::async | std::launch::deferred, work));
  work();
  for (std::future<void>& helper : helpers) helper.get();
  return failures.empty() ? absl::OkStatus() : failures.begin()->second;
}

// `first` is the image in `first_file`, whose size all must have.
absl::StatusOr<Split> DecodeAll(const ImageFiles& listing, const Split& first, const fs::path& first_file,
                                int64_t image_size, const SizeLimit& limit) {
  Split split = {.count = std::ssize(listing.files),
                 .height = first.height,
                 .width = first.width,
                 .channels = first.channels,
                 .labels = listing.labels};
  split.pixels.resize(split.count * split.image_bytes());
  RETURN_IF_ERROR(RunInParallel(split.count, [&](int64_t index) -> absl::Status {
    ASSIGN_OR_RETURN(const Split image, ReadImage(listing.files[index], image_size, limit));
    if (image.height != first.height || image.width != first.width) {
      return Invalid(listing.files[index].string(), " is ", image.width, " x ", image.height, " pixels, but ",
                     first_file.string(), " is ", first.width, " x ", first.height,
                     ".\nSet image_size to bring all images to one size.");
    }
    std::ranges::copy(image.pixels, split.pixels.begin() + index * split.image_bytes());
    return absl::OkStatus();
  }));
  return split;
}

}  // namespace

absl::StatusOr<Dataset> ReadImageFolder(const fs::path& root, int64_t image_size, const SizeLimit& limit,
                                        bool for_testing) {
  ASSIGN_OR_RETURN(const ImageListing listing, ListImages(root, for_testing));
  const ImageFiles &train = listing.train, &test = listing.test;
  Dataset dataset = {
      .classes = std::ssize(listing.classes), .class_names = listing.classes, .location = root, .notes = listing.notes};
  ASSIGN_OR_RETURN(const Split first, ReadImage(train.files[0], image_size, limit));
  const size_t count = train.files.size() + test.files.size();
  const absl::Status fits = limit.Check(
      absl::StrCat(root.string(), ", with ", count, " images of ", first.width, " x ", first.height, " pixels,"),
      1.0 * count * first.image_bytes());
  if (!fits.ok()) return absl::Status(fits.code(), absl::StrCat(fits.message(), " Setting image_size shrinks them."));
  ASSIGN_OR_RETURN(dataset.train, DecodeAll(train, first, train.files[0], image_size, limit));
  ASSIGN_OR_RETURN(dataset.test, DecodeAll(test, first, train.files[0], image_size, limit));
  return dataset;
}

}  // namespace lockstep::data
