#include "data/sources/folder.h"

#include <algorithm>
#include <cerrno>
#include <system_error>

#include "base/files.h"

namespace lockstep::data {

namespace fs = std::filesystem;

bool IsFile(const fs::path& path) {
  std::error_code ignored;
  return fs::is_regular_file(path, ignored);
}

bool IsFolder(const fs::path& path) {
  std::error_code ignored;
  return fs::is_directory(path, ignored);
}

absl::StatusOr<std::vector<std::string>> ListFolder(const fs::path& folder) {
  std::vector<std::string> names;
  std::error_code error;
  for (fs::directory_iterator entry(folder, error); !error && entry != fs::directory_iterator();
       entry.increment(error)) {
    std::string name = entry->path().filename();
    if (!name.starts_with('.') && name != "__MACOSX") names.push_back(std::move(name));
  }
  errno = error.value();
  if (error) return FileError("read the folder", folder);
  std::ranges::sort(names);
  return names;
}

}  // namespace lockstep::data
