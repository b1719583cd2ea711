#include "data/formats/idx.h"
#include "data/fuzz/fuzzing.h"

namespace lockstep::data {

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  const auto [images, labels] = TwoFiles(AsText(data, size), {"\0\0\10\1", 4});
  CheckConsistent(ParseIdx(images, labels, 10), 10);
  return 0;
}

}  // namespace lockstep::data
