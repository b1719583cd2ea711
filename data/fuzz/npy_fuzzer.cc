#include "data/fuzz/fuzzing.h"
#include "data/sources/numpy_split.h"

namespace lockstep::data {

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  const auto [images, labels] = TwoFiles(AsText(data, size), "\x93NUMPY");
  CheckConsistent(ParseNumpySplit(images, labels), 1'000'000);
  return 0;
}

}  // namespace lockstep::data
