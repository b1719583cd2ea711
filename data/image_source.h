#ifndef DATA_IMAGE_SOURCE_H_
#define DATA_IMAGE_SOURCE_H_

#include <cstdint>
#include <string>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "data/dataset.h"

namespace lockstep::data {

// A split's images, where they are not all in memory. Any number of threads may read at once.
class ImageSource {
 public:
  virtual ~ImageSource() = default;

  // As a split of one image, with no label.
  virtual absl::StatusOr<Split> Read(int64_t image) const = 0;
  // The same at the size that its file has, if it has one of its own.
  virtual absl::StatusOr<Split> ReadUnscaled(int64_t image) const { return Read(image); }
  // Whether an image takes enough work to be worth a thread.
  virtual bool costly() const { return true; }
  // Empty unless the images are too many to read before training. Then it stands for them in the digest.
  virtual std::string outline() const { return ""; }
};

// One image of any split, for ReadImages.
absl::StatusOr<Split> ReadImage(const Split& split, int64_t image, bool unscaled = false);

// A split in memory, without labels, of `count` images that are shaped like those of `like`. With `in_parallel`, all
// cores call `read`. Its error is that of the first image to fail, whatever the timing.
absl::StatusOr<Split> ReadImages(const Split& like, int64_t count, bool in_parallel,
                                 absl::FunctionRef<absl::StatusOr<Split>(int64_t)> read);

// Its two halves, which may run on different threads.
Split BlankImages(const Split& like, int64_t count);
absl::StatusOr<Split> FillImages(Split images, bool in_parallel,
                                 absl::FunctionRef<absl::StatusOr<Split>(int64_t)> read);

// Gives `take` all images in order, or every `stride`th, as splits in memory of some megabytes each. A split that is
// in memory anyway is given whole.
absl::Status ForEachChunk(const Split& split, absl::FunctionRef<void(const Split&)> take, int64_t stride = 1);

}  // namespace lockstep::data

#endif  // DATA_IMAGE_SOURCE_H_
