#ifndef DATA_SOURCES_FOLDER_H_
#define DATA_SOURCES_FOLDER_H_

#include <filesystem>
#include <string>
#include <vector>

#include "absl/status/statusor.h"

namespace lockstep::data {

// Both follow links, and are false for what can't be reached.
bool IsFile(const std::filesystem::path& path);
bool IsFolder(const std::filesystem::path& path);

// The names in a folder, sorted by bytes, which for UTF-8 is Python's order. Leaves out hidden names and `__MACOSX`.
absl::StatusOr<std::vector<std::string>> ListFolder(const std::filesystem::path& folder);

}  // namespace lockstep::data

#endif  // DATA_SOURCES_FOLDER_H_
