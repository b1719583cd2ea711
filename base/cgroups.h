#ifndef BASE_CGROUPS_H_
#define BASE_CGROUPS_H_

#include <filesystem>
#include <string_view>
#include <vector>

namespace lockstep {

// The folders of this process's control groups and of their parents, in which a container or a scheduler sets limits.
// They are those of version 2, and those that `controller` has in version 1.
std::vector<std::filesystem::path> CgroupFolders(std::string_view controller, const std::filesystem::path& root = "/");

}  // namespace lockstep

#endif  // BASE_CGROUPS_H_
