#ifndef DATA_FORMATS_IMAGE_H_
#define DATA_FORMATS_IMAGE_H_

#include "absl/status/statusor.h"
#include "data/dataset.h"
#include "data/formats/unpack.h"
#include "data/size_limit.h"

namespace lockstep::data {

// Decodes a PNG, JPEG, BMP, PPM, PGM, TIFF or WebP file, told by content, into a split of one RGB image with no label.
// As in torchvision, grey is repeated, transparency is dropped, and colour profiles and a JPEG's rotation are not
// applied.
absl::StatusOr<Split> DecodeImage(const Blob& blob, const SizeLimit& limit);

}  // namespace lockstep::data

#endif  // DATA_FORMATS_IMAGE_H_
