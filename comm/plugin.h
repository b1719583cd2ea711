#ifndef COMM_PLUGIN_H_
#define COMM_PLUGIN_H_

#include <filesystem>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"

struct LockstepPlugin;

namespace lockstep::comm {

struct PluginInfo {
  std::string name;
  std::string library_version;
  std::filesystem::path path;
  bool host_memory = false;     // Takes buffers in host memory.
  bool cuda_memory = false;     // Takes buffers on a GPU.
  std::string launcher;         // The mpirun that must start its processes if there are several, or empty.
  bool atomic_barrier = false;  // Its barrier succeeds on all ranks that are left, or on none.
};

// A loaded communication plugin. Cheap to copy; plugins are never unloaded.
class Plugin {
 public:
  // `name_or_path` is a path if it holds a slash or ends in ".so". A name means liblockstep_NAME.so, looked for in
  // LOCKSTEP_PLUGIN_PATH, then in lib/lockstep of the installation, then among Bazel's outputs. Starts nothing.
  static absl::StatusOr<Plugin> Load(std::string_view name_or_path);

  // A plugin that is linked into the program. `path` only names it in messages.
  static absl::StatusOr<Plugin> FromTable(const LockstepPlugin* table, const std::filesystem::path& path);

  const PluginInfo& info() const { return info_; }
  const LockstepPlugin& table() const { return *table_; }

 private:
  Plugin(const LockstepPlugin* table, PluginInfo info) : table_(table), info_(std::move(info)) {}

  const LockstepPlugin* table_;
  PluginInfo info_;
};

// The names for which Plugin::Load finds a file, sorted. Loading one may still fail.
std::vector<std::string> AvailablePlugins();

}  // namespace lockstep::comm

#endif  // COMM_PLUGIN_H_
