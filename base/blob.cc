#include "base/blob.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>

#include "absl/cleanup/cleanup.h"
#include "base/files.h"
#include "base/status.h"

namespace lockstep {

void Blob::Evict(std::string_view part) const {
  if (!mapped) return;
  const size_t offset = part.data() - bytes.data();
  part = bytes.substr(offset - std::min(offset, kEvictionBytes), part.size() + 2 * kEvictionBytes);
  const size_t lead = reinterpret_cast<uintptr_t>(part.data()) % getpagesize();
  madvise(const_cast<char*>(part.data()) - lead, lead + part.size(), MADV_DONTNEED);
}

Blob OwnedBlob(std::string name, std::string bytes) {
  const auto owner = std::make_shared<const std::string>(std::move(bytes));
  return {.name = std::move(name), .bytes = *owner, .owner = owner};
}

absl::StatusOr<Blob> MapFile(const std::filesystem::path& path) {
  const int file = open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (file < 0) return FileError("read", path);
  const absl::Cleanup closer = [file] { close(file); };
  struct stat info = {};
  if (fstat(file, &info) != 0) return FileError("read", path);
  if (!S_ISREG(info.st_mode)) return Invalid(path.string(), " is not an ordinary file.");
  const size_t size = info.st_size;
  void* start = mmap(nullptr, size, PROT_READ, MAP_PRIVATE, file, 0);
  if (start == MAP_FAILED) {  // An empty file, or a file system that can't map.
    ASSIGN_OR_RETURN(std::string bytes, ReadFile(path));
    return OwnedBlob(path, std::move(bytes));
  }
  return Blob{.name = path,
              .bytes = {static_cast<const char*>(start), size},
              .owner = std::shared_ptr<void>(start, [size](void* mapping) { munmap(mapping, size); }),
              .mapped = true};
}

}  // namespace lockstep
