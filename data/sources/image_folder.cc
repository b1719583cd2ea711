#include "data/sources/image_folder.h"

#include <memory>
#include <string>
#include <vector>

#include "base/status.h"
#include "data/formats/image.h"
#include "data/formats/resize.h"
#include "data/formats/unpack.h"
#include "data/image_source.h"
#include "data/sources/image_listing.h"

namespace lockstep::data {
namespace {

namespace fs = std::filesystem;

absl::StatusOr<Split> ReadImageFile(const fs::path& file, int64_t image_size, const SizeLimit& limit) {
  const absl::StatusOr<Blob> blob = MapFile(file);
  absl::StatusOr<Split> image = blob.ok() ? DecodeImage(*blob, limit) : blob.status();
  if (absl::IsResourceExhausted(image.status())) return image;
  if (!image.ok()) return Invalid(image.status().message(), "\nReplace it with a PNG or JPEG, or remove it.");
  if (image_size == 0 || (image->height == image_size && image->width == image_size)) return image;
  return Resized(*image, image_size);
}

// What all images of a folder have alike.
struct Pattern {
  fs::path first_file;
  Split shape;  // Of the first image, once it is scaled.
  int64_t image_size;
  SizeLimit limit;
  bool too_many_to_read;
};

class ImageFileSource final : public ImageSource {
 public:
  ImageFileSource(std::vector<fs::path> files, Pattern pattern)
      : files_(std::move(files)), pattern_(std::move(pattern)) {}

  absl::StatusOr<Split> Read(int64_t index) const override {
    const Split& shape = pattern_.shape;
    ASSIGN_OR_RETURN(Split image, ReadImageFile(files_[index], pattern_.image_size, pattern_.limit));
    if (image.height == shape.height && image.width == shape.width) return image;
    return Invalid(files_[index].string(), " is ", image.width, " x ", image.height, " pixels, but ",
                   pattern_.first_file.string(), " is ", shape.width, " x ", shape.height,
                   ".\nSet image_size to bring all images to one size.");
  }

  absl::StatusOr<Split> ReadUnscaled(int64_t index) const override {
    return ReadImageFile(files_[index], 0, pattern_.limit);
  }

  std::string outline() const override {
    std::string sizes;
    for (size_t i = 0; pattern_.too_many_to_read && i < files_.size(); ++i) {
      std::error_code ignored;
      absl::StrAppend(&sizes, fs::file_size(files_[i], ignored), " ");
    }
    return sizes;
  }

 private:
  const std::vector<fs::path> files_;
  const Pattern pattern_;
};

absl::StatusOr<Split> ReadSplit(const ImageFiles& listing, const Pattern& pattern, bool stream) {
  const auto source = std::make_shared<ImageFileSource>(listing.files, pattern);
  Split split = pattern.shape;
  if (stream) {
    split.source = source;
  } else {
    ASSIGN_OR_RETURN(split, ReadImages(split, std::ssize(listing.files), /*in_parallel=*/true,
                                       [&](int64_t index) { return source->Read(index); }));
  }
  split.count = std::ssize(listing.files);
  split.labels = listing.labels;
  return split;
}

}  // namespace

absl::StatusOr<Dataset> ReadImageFolder(const fs::path& root, int64_t image_size, const SizeLimit& limit,
                                        bool for_testing, bool stream) {
  ASSIGN_OR_RETURN(const ImageListing listing, ListImages(root, for_testing));
  const ImageFiles &train = listing.train, &test = listing.test;
  Dataset dataset = {
      .classes = std::ssize(listing.classes), .class_names = listing.classes, .location = root, .notes = listing.notes};
  ASSIGN_OR_RETURN(const Split first, ReadImageFile(train.files[0], image_size, limit));
  const double bytes = 1.0 * (train.files.size() + test.files.size()) * first.image_bytes();
  if (!stream && !limit.LeavesRoom(bytes)) {
    stream = true;
    dataset.notes.push_back(
        absl::StrCat(root.string(), " is too large to hold in memory, so it is read batch by batch."));
  }
  const Pattern pattern = {train.files[0],
                           {.height = first.height, .width = first.width, .channels = first.channels},
                           image_size,
                           limit,
                           bytes > kMaxDatasetBytes};
  ASSIGN_OR_RETURN(dataset.train, ReadSplit(train, pattern, stream));
  ASSIGN_OR_RETURN(dataset.test, ReadSplit(test, pattern, stream));
  return dataset;
}

}  // namespace lockstep::data
