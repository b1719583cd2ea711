#ifndef DATA_FUZZ_FUZZING_H_
#define DATA_FUZZ_FUZZING_H_

#include <cstdint>
#include <cstdlib>
#include <memory>
#include <string_view>
#include <utility>
#include <vector>

#include "data/dataset.h"
#include "data/formats/unpack.h"

namespace lockstep::data {

// A copy with nothing behind it, so that AddressSanitizer sees a read past its end.
inline Blob ExactCopy(std::string_view bytes) {
  const auto copy = std::make_shared<const std::vector<char>>(bytes.begin(), bytes.end());
  return {.name = "input", .bytes = {copy->data(), copy->size()}, .owner = copy};
}

inline std::string_view AsText(const uint8_t* data, size_t size) { return {reinterpret_cast<const char*>(data), size}; }

// Takes an input as two files, of which the second begins at the last `magic`.
inline std::pair<Blob, Blob> TwoFiles(std::string_view input, std::string_view magic) {
  const std::string_view first = input.substr(0, input.rfind(magic));
  return {ExactCopy(first), ExactCopy(input.substr(first.size()))};
}

// What batches rely on in any split that a reader accepts.
inline void CheckConsistent(const absl::StatusOr<Split>& split, int64_t classes) {
  if (!split.ok()) return;
  if (split->count <= 0 || split->image_bytes() <= 0 || std::ssize(split->labels) != split->count ||
      std::ssize(split->pixels) + std::ssize(split->floats) != split->count * split->image_bytes())
    std::abort();
  for (const int64_t label : split->labels) {
    if (label < 0 || label >= classes) std::abort();
  }
}

}  // namespace lockstep::data

#endif  // DATA_FUZZ_FUZZING_H_
