#ifndef BASE_BLOB_H_
#define BASE_BLOB_H_

#include <filesystem>
#include <memory>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"

namespace lockstep {

inline constexpr size_t kEvictionBytes = size_t{4} << 20;

// Bytes that don't change, and what errors call them. Copies share the bytes.
struct Blob {
  std::string name;
  std::string_view bytes;
  std::shared_ptr<const void> owner;  // Empty if the bytes are borrowed.
  bool mapped = false;                // Whether they lie in a file that is mapped into memory.

  // Takes a mapped file's pages out of this process's memory, until they are read again. A reader calls it each time
  // it has copied about kEvictionBytes, so that the data is never held twice.
  void Evict() const { Evict(bytes); }
  // The same for a part of the bytes, and for the pages around it that the kernel may have mapped along with it.
  void Evict(std::string_view part) const;
};

Blob OwnedBlob(std::string name, std::string bytes);

absl::StatusOr<Blob> MapFile(const std::filesystem::path& path);

}  // namespace lockstep

#endif  // BASE_BLOB_H_
