#include "base/files.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <cstring>

#include "absl/cleanup/cleanup.h"
#include "base/status.h"

namespace lockstep {
namespace {

namespace fs = std::filesystem;

// Errors name `shown`, the file that the user knows.
absl::Status Write(const fs::path& path, int flags, absl::FunctionRef<absl::Status(Append)> produce,
                   const fs::path& shown) {
  const int file = open(path.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC | flags, 0666);
  if (file < 0) return FileError("write", shown);
  absl::Cleanup closer = [file] { close(file); };
  RETURN_IF_ERROR(produce([&](std::string_view piece) {
    while (!piece.empty()) {
      const ssize_t written = write(file, piece.data(), piece.size());
      if (written < 0 && errno != EINTR) return FileError("write", shown);
      if (written > 0) piece.remove_prefix(written);
    }
    return absl::OkStatus();
  }));
  // Network file systems report a full disk only now.
  std::move(closer).Cancel();
  return close(file) == 0 ? absl::OkStatus() : FileError("write", shown);
}

}  // namespace

absl::Status FileError(std::string_view action, const fs::path& path) {
  const int error = errno;
  return {absl::ErrnoToStatusCode(error),
          absl::StrCat("can't ", action, " ", path.string(), ": ", strerror(error), ".")};
}

absl::StatusOr<std::string> ReadFile(const fs::path& path) {
  const int file = open(path.c_str(), O_RDONLY | O_CLOEXEC);
  if (file < 0) return FileError("read", path);
  const absl::Cleanup closer = [file] { close(file); };
  struct stat info = {};
  if (fstat(file, &info) != 0) return FileError("read", path);
  std::string content(info.st_size + 1, '\0');
  size_t filled = 0;
  while (true) {
    if (filled == content.size()) content.resize(2 * filled + 4096);  // Pipes and /proc have no size.
    const ssize_t count = read(file, content.data() + filled, content.size() - filled);
    if (count == 0) break;
    if (count < 0 && errno != EINTR) return FileError("read", path);
    if (count > 0) filled += count;
  }
  content.resize(filled);
  return content;
}

absl::Status WriteFileAtomically(const fs::path& path, absl::FunctionRef<absl::Status(Append)> produce) {
  const fs::path part = absl::StrCat(path.string(), ".", getpid(), ".part");
  const absl::Cleanup remover = [&part] { unlink(part.c_str()); };
  RETURN_IF_ERROR(Write(part, O_TRUNC, produce, path));
  RETURN_IF_ERROR(SyncToDisk(part));
  if (rename(part.c_str(), path.c_str()) != 0) return FileError("write", path);
  return SyncToDisk(path.has_parent_path() ? path.parent_path() : ".");
}

absl::Status WriteFileAtomically(const fs::path& path, std::span<const std::string_view> pieces) {
  return WriteFileAtomically(path, [pieces](Append append) {
    for (const std::string_view piece : pieces) RETURN_IF_ERROR(append(piece));
    return absl::OkStatus();
  });
}

absl::Status WriteFileAtomically(const fs::path& path, std::string_view content) {
  return WriteFileAtomically(path, std::span(&content, 1));
}

absl::Status AppendToFile(const fs::path& path, std::string_view content) {
  return Write(path, O_APPEND, [content](Append append) { return append(content); }, path);
}

absl::Status SyncToDisk(const fs::path& path) {
  const int file = open(path.c_str(), O_RDONLY | O_CLOEXEC);
  if (file < 0) return FileError("sync", path);
  const absl::Cleanup closer = [file] { close(file); };
  // EINVAL: this file system has nothing to sync.
  return fsync(file) == 0 || errno == EINVAL ? absl::OkStatus() : FileError("sync", path);
}

absl::Status MakeFolders(const fs::path& path) {
  std::error_code error;
  fs::create_directories(path, error);
  errno = error.value();
  return error ? FileError("create the folder", path) : absl::OkStatus();
}

fs::path CacheFolder() {
  for (const auto& [variable, below] :
       {std::pair("LOCKSTEP_CACHE", "."), {"XDG_CACHE_HOME", "lockstep"}, {"HOME", ".cache/lockstep"}}) {
    const char* value = std::getenv(variable);
    if (value != nullptr && *value != '\0') return (fs::path(value) / below).lexically_normal();
  }
  return ".lockstep-cache";
}

fs::path ProgramPath() {
  std::error_code ignored;
  return fs::read_symlink("/proc/self/exe", ignored);
}

}  // namespace lockstep
