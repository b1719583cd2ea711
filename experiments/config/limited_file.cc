#include "experiments/config/limited_file.h"

#include <cstdio>

#include "absl/cleanup/cleanup.h"
#include "base/files.h"
#include "base/status.h"

namespace lockstep::experiments {

absl::StatusOr<std::string> ReadLimitedFile(const std::filesystem::path& path, size_t most_mib, std::string_view kind) {
  FILE* file = fopen(path.c_str(), "re");
  if (file == nullptr) return Invalid(FileError("read", path).message());
  const absl::Cleanup closer = [file] { fclose(file); };
  const size_t most = most_mib << 20;
  std::error_code has_no_size;
  size_t size = std::filesystem::file_size(path, has_no_size);
  if (has_no_size) size = 0;
  std::string content;
  if (size <= most) content.reserve(size);
  for (char block[1 << 16]; size <= most && !feof(file); size = content.size()) {
    content.append(block, fread(block, 1, sizeof(block), file));
    if (ferror(file)) return Invalid(FileError("read", path).message());
  }
  if (size <= most) return content;
  return Invalid(path.string(), " is larger than ", most_mib, " MiB, the limit for ", kind,
                 ".\nCheck that it is the right file.");
}

}  // namespace lockstep::experiments
