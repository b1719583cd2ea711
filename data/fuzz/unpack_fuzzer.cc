#include "data/formats/unpack.h"
#include "data/fuzz/fuzzing.h"

namespace lockstep::data {

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  const SizeLimit limit(1, 1 << 22);
  const absl::StatusOr<Blob> blob = Decompress(ExactCopy(AsText(data, size)), limit);
  if (blob.ok()) ReadArchive(*blob, [](std::string_view) { return true; }, limit).IgnoreError();
  return 0;
}

}  // namespace lockstep::data
