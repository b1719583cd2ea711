#ifndef BASE_FILES_H_
#define BASE_FILES_H_

#include <filesystem>
#include <span>
#include <string>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"

namespace lockstep {

// "can't `action` `path`: " and the text of errno.
absl::Status FileError(std::string_view action, const std::filesystem::path& path);

absl::StatusOr<std::string> ReadFile(const std::filesystem::path& path);

// Writes beside `path`, syncs and renames: after a crash the file is either the old one or the new one, whole.
absl::Status WriteFileAtomically(const std::filesystem::path& path, std::span<const std::string_view> pieces);
absl::Status WriteFileAtomically(const std::filesystem::path& path, std::string_view content);
// The same for content that is made piece by piece.
using Append = absl::FunctionRef<absl::Status(std::string_view)>;
absl::Status WriteFileAtomically(const std::filesystem::path& path, absl::FunctionRef<absl::Status(Append)> produce);

absl::Status AppendToFile(const std::filesystem::path& path, std::string_view content);

// Waits until what was written to a file, or the entries of a folder, are on the disk.
absl::Status SyncToDisk(const std::filesystem::path& path);

absl::Status MakeFolders(const std::filesystem::path& path);

// LOCKSTEP_CACHE, or `lockstep` in the user's cache folder. It may not exist yet.
std::filesystem::path CacheFolder();

// The running program, with links resolved.
std::filesystem::path ProgramPath();

}  // namespace lockstep

#endif  // BASE_FILES_H_
