#include "base/cgroups.h"

#include <set>
#include <string>

#include "absl/strings/str_split.h"
#include "base/files.h"

namespace lockstep {

std::vector<std::filesystem::path> CgroupFolders(std::string_view controller, const std::filesystem::path& root) {
  std::vector<std::filesystem::path> folders;
  const std::string groups = ReadFile(root / "proc/self/cgroup").value_or("");
  for (const std::string_view line : absl::StrSplit(groups, '\n')) {
    const std::vector<std::string_view> fields = absl::StrSplit(line, absl::MaxSplits(':', 2));
    if (fields.size() != 3) continue;
    const std::set<std::string_view> controllers = absl::StrSplit(fields[1], ',');
    if (!fields[1].empty() && !controllers.contains(controller)) continue;
    for (auto group = std::filesystem::path(fields[2]).relative_path();; group = group.parent_path()) {
      folders.push_back(root / "sys/fs/cgroup" / fields[1] / group);
      if (group.empty()) break;
    }
  }
  return folders;
}

}  // namespace lockstep
