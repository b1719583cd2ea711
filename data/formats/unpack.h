#ifndef DATA_FORMATS_UNPACK_H_
#define DATA_FORMATS_UNPACK_H_

#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "base/blob.h"
#include "data/size_limit.h"

namespace lockstep::data {

// From this size on, a mapped array is used where it lies, so that the processes of a host share one copy.
inline constexpr size_t kLeastSharedBytes = size_t{64} << 20;

// A copy of `part`, which lies within `blob`.
std::vector<uint8_t> CopyOut(const Blob& blob, std::span<const uint8_t> part);

// Undoes gzip, xz, bzip2 or Zstandard compression, which is told by content. Anything else is returned as it is.
absl::StatusOr<Blob> Decompress(Blob blob, const SizeLimit& limit);

absl::StatusOr<Blob> ReadDecompressed(const std::filesystem::path& path, const SizeLimit& limit);

using Members = std::map<std::string, Blob>;

// The files of a zip or tar archive for which `wanted` is true, by their names without folders. Large ones that
// a mapped zip file holds uncompressed are not copied.
absl::StatusOr<Members> ReadArchive(const Blob& archive, absl::FunctionRef<bool(std::string_view)> wanted,
                                    const SizeLimit& limit);

// The error for a file that is not `format` ("an IDX file"). It says what the file is instead, if that is plain to see.
absl::Status WrongFormat(const Blob& blob, std::string_view format);

}  // namespace lockstep::data

#endif  // DATA_FORMATS_UNPACK_H_
