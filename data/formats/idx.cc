#include "data/formats/idx.h"

#include <endian.h>

#include <cstring>
#include <span>
#include <vector>

#include "base/status.h"

namespace lockstep::data {
namespace {

struct IdxArray {
  std::vector<int64_t> shape;
  std::span<const uint8_t> values;
};

// The header is 0, 0, 8 (unsigned bytes), the rank, and a big-endian 32-bit size for each dimension.
absl::StatusOr<IdxArray> ParseArray(const Blob& blob, char rank, std::string_view items) {
  if (!blob.bytes.starts_with(std::string{0, 0, 8, rank}))
    return WrongFormat(blob, absl::StrCat("an IDX file of ", items));
  const size_t header = 4 + 4 * rank;
  if (blob.bytes.size() < header) return Invalid(blob.name, " is cut short within its header.");
  IdxArray array;
  uint64_t item_bytes = 1;
  for (int axis = 0; axis < rank; ++axis) {
    uint32_t size = 0;
    std::memcpy(&size, blob.bytes.data() + 4 + 4 * axis, sizeof(size));
    if (size == 0) return Invalid(blob.name, " holds no ", items, ": its header has a size of 0.");
    array.shape.push_back(be32toh(size));
    if (axis > 0) item_bytes *= array.shape.back();
  }
  array.values = {reinterpret_cast<const uint8_t*>(blob.bytes.data()) + header, blob.bytes.size() - header};
  const int64_t promised = array.shape[0];
  const int64_t held = array.values.size() / item_bytes;
  if (held < promised)
    return Invalid(blob.name, " is cut short: its header promises ", promised, " ", items, ", it holds ", held, ".");
  if (array.values.size() != promised * item_bytes)
    return Invalid(blob.name, " is longer than the ", promised, " ", items, " that its header promises.");
  return array;
}

}  // namespace

absl::StatusOr<Split> ParseIdx(const Blob& images, const Blob& labels, int64_t classes) {
  ASSIGN_OR_RETURN(const IdxArray x, ParseArray(images, 3, "images"));
  ASSIGN_OR_RETURN(const IdxArray y, ParseArray(labels, 1, "labels"));
  if (x.shape[0] != y.shape[0]) {
    return Invalid(images.name, " holds ", x.shape[0], " images, but ", labels.name, " holds ", y.shape[0], " labels.");
  }
  for (size_t i = 0; i < y.values.size(); ++i) {
    const int label = y.values[i];
    if (label >= classes)
      return Invalid(labels.name, " gives image ", i, " the label ", label, ", but the classes are 0 to ", classes - 1,
                     ".");
  }
  return Split{.count = x.shape[0],
               .height = x.shape[1],
               .width = x.shape[2],
               .channels = 1,
               .pixels = CopyOut(images, x.values),
               .labels = {y.values.begin(), y.values.end()}};
}

}  // namespace lockstep::data
