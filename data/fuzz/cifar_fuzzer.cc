#include "data/formats/cifar.h"
#include "data/fuzz/fuzzing.h"

namespace lockstep::data {

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  const std::vector batches = {ExactCopy(AsText(data, size))};
  CheckConsistent(ParseCifarBinary(batches), 10);
  CheckConsistent(ParseCifarPickles(batches), 10);
  return 0;
}

}  // namespace lockstep::data
