// Covers the safetensors reader too, which a checkpoint's bytes pass through first.

#include <cstdlib>

#include "trainers/checkpoint/checkpoint.h"

namespace lockstep::trainers {

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  const std::string_view file(reinterpret_cast<const char*>(data), size);
  (void)ParseCheckpoint({.bytes = file});
  const absl::StatusOr<models::Safetensors> content = models::ParseSafetensors(file);
  if (!content.ok()) return 0;
  // No mutation finds the checksum, so whatever parses is also written as a checkpoint, which must read back.
  const std::string written = Serialize(Checkpoint{{}, content->tensors});
  const absl::StatusOr<Checkpoint> read = ParseCheckpoint({.bytes = written});
  if (!read.ok() || read->tensors.size() != content->tensors.size()) std::abort();
  return 0;
}

}  // namespace lockstep::trainers
