#ifndef DATA_FORMATS_NPY_H_
#define DATA_FORMATS_NPY_H_

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "data/formats/unpack.h"

namespace lockstep::data {

// An array of numbers in NumPy's .npy format, version 1 to 3. It points into the file's bytes.
struct NpyArray {
  std::string name;
  std::vector<int64_t> shape;
  std::vector<int64_t> strides;  // In elements.
  char kind = 'u';               // NumPy's: b, i, u or f.
  int element_bytes = 1;
  bool big_endian = false;
  std::string_view bytes;

  // The element at a sum of indices times strides.
  double At(int64_t offset) const;

  // "(60000, 28, 28)".
  std::string ShapeText() const;
};

absl::StatusOr<NpyArray> ParseNpy(const Blob& blob);

}  // namespace lockstep::data

#endif  // DATA_FORMATS_NPY_H_
