#include "comm/plugin.h"

#include <dlfcn.h>

#include <algorithm>
#include <cstddef>
#include <cstdlib>
#include <set>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "base/files.h"
#include "base/status.h"
#include "base/text.h"
#include "comm/abi/lockstep_comm.h"

namespace lockstep::comm {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kPrefix = "liblockstep_";
constexpr std::string_view kSuffix = ".so";

// Later minor versions may add fields, which older plugins lack.
constexpr size_t kTableSize10 = offsetof(LockstepPlugin, shutdown) + sizeof(LockstepPlugin::shutdown);
constexpr size_t kInfoSize10 = offsetof(LockstepInfo, launcher) + sizeof(LockstepInfo::launcher);

// In order of name; none if `folder` can't be read.
std::set<fs::path> Entries(const fs::path& folder) {
  std::set<fs::path> entries;
  std::error_code error;
  for (fs::directory_iterator entry(folder, error), end; !error && entry != end; entry.increment(error)) {
    entries.insert(entry->path());
  }
  return entries;
}

// Where Bazel may have put the package //comm_plugins, whether Lockstep is the main repository or an external one.
std::vector<fs::path> BazelPackages(const fs::path& program) {
  std::vector<fs::path> packages = {program.string() + ".runfiles/lockstep/comm_plugins"};
  // Those of the test or script that started the program. Building these leaves the program's own as they were.
  for (const char* variable : {"TEST_SRCDIR", "RUNFILES_DIR"}) {
    if (const char* runfiles = getenv(variable)) packages.push_back(fs::path(runfiles) / "lockstep/comm_plugins");
  }
  // Runfiles hold this build's plugins alone, where bazel-bin may have those of an earlier configuration too.
  const auto has_plugins = [](const fs::path& package) { return !Entries(package).empty(); };
  if (std::ranges::any_of(packages, has_plugins)) return packages;
  for (fs::path folder = program; folder.has_relative_path(); folder = folder.parent_path()) {
    if (folder.filename() == "bin" && folder.parent_path().parent_path().filename() == "bazel-out") {
      packages.push_back(folder / "comm_plugins");
      packages.push_back(folder / "external/lockstep/comm_plugins");
    }
  }
  return packages;
}

std::vector<fs::path> SearchFolders() {
  std::vector<fs::path> folders;
  if (const char* list = getenv("LOCKSTEP_PLUGIN_PATH")) {
    for (const std::string_view folder : absl::StrSplit(list, ':', absl::SkipEmpty())) folders.emplace_back(folder);
  }
  const fs::path program = ProgramPath();
  folders.push_back(program.parent_path().parent_path() / "lib/lockstep");
  // A user's program may lie anywhere, but then this code is in the installation's shared library.
  if (Dl_info self; dladdr(kPrefix.data(), &self) != 0 && absl::StrContains(self.dli_fname, kSuffix)) {
    folders.push_back(fs::path(self.dli_fname).parent_path() / "lockstep");
  }
  for (const fs::path& package : BazelPackages(program)) {
    for (const fs::path& folder : Entries(package)) {
      // Test doubles lie there too, under other names than their folders'.
      const fs::path file = folder / absl::StrCat(kPrefix, folder.filename().string(), kSuffix);
      if (std::error_code error; fs::exists(file, error)) folders.push_back(folder);
    }
  }
  return folders;
}

std::string HowToGet(std::string_view name) {
  if (name == "gloo") return "Install libgloo-dev, or set GLOO_ROOT to your own build of Gloo, and build again.";
  if (name == "nccl") return "It is part of the CUDA build: build with --config=cuda.";
  return "Give a plugin's path, or add its folder to LOCKSTEP_PLUGIN_PATH.";
}

absl::StatusOr<fs::path> Find(std::string_view name_or_path) {
  std::error_code error;
  if (absl::StrContains(name_or_path, '/') || name_or_path.ends_with(kSuffix)) {
    fs::path path = fs::absolute(name_or_path, error).lexically_normal();
    if (fs::is_regular_file(path, error)) return path;
    return Invalid("the plugin ", path.string(), fs::exists(path, error) ? " is not a file" : " doesn't exist",
                   ".\nGive the path of a shared library, or a plugin's name.");
  }
  for (const fs::path& folder : SearchFolders()) {
    const fs::path path = folder / absl::StrCat(kPrefix, name_or_path, kSuffix);
    if (fs::is_regular_file(path, error)) return fs::absolute(path, error);
  }
  const std::vector<std::string> names = AvailablePlugins();
  return Invalid("there is no plugin '", name_or_path, "' here",
                 names.empty() ? ", nor any other" : ", only " + absl::StrJoin(names, ", "), ".",
                 name_or_path == "nccl" ? "" : DidYouMean(name_or_path, names), "\n", HowToGet(name_or_path));
}

std::string OurVersion() { return absl::StrCat(LOCKSTEP_COMM_VERSION_MAJOR, ".", LOCKSTEP_COMM_VERSION_MINOR); }

bool HasAllFunctions(const LockstepPlugin& t) {
  return t.describe && t.create && t.abort && t.destroy && t.all_reduce && t.broadcast && t.all_gather &&
         t.all_to_all && t.barrier && t.test && t.wait && t.stream_wait && t.release && t.shutdown;
}

}  // namespace

absl::StatusOr<Plugin> Plugin::Load(std::string_view name_or_path) {
  ASSIGN_OR_RETURN(const fs::path path, Find(name_or_path));
  // LibTorch exports another version of Gloo, which the plugin must not bind to. Sanitizers refuse the flag.
  const int binding = absl::StrContains(path.filename().string(), "gloo") ? RTLD_DEEPBIND : 0;
  void* library = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL | binding);
  if (library == nullptr) {
    return Invalid("can't load the plugin ", path.string(), ": ", absl::StripPrefix(dlerror(), path.string() + ": "),
                   ".\nIt must be a shared library for this machine, and the libraries it needs must be installed.");
  }
  const auto entry = reinterpret_cast<LockstepPluginEntry>(dlsym(library, LOCKSTEP_COMM_SYMBOL));
  if (entry == nullptr) {
    return Invalid(path.string(), " is not a Lockstep plugin: it doesn't export " LOCKSTEP_COMM_SYMBOL ".\n",
                   "Build it against lockstep_comm.h, version ", OurVersion(), ".");
  }
  return FromTable(entry(), path);
}

absl::StatusOr<Plugin> Plugin::FromTable(const LockstepPlugin* table, const fs::path& path) {
  const auto broken = [&](const auto&... how) {
    return Invalid("the plugin ", path.string(), " ", how..., ".\nBuild it against lockstep_comm.h, version ",
                   OurVersion(), ".");
  };
  if (table == nullptr) return broken("returns no table");
  const std::string version = absl::StrCat(table->version_major, ".", table->version_minor);
  if (table->version_major != LOCKSTEP_COMM_VERSION_MAJOR) {
    return broken("has ABI version ", version, ", and this Lockstep has ", OurVersion());
  }
  if (table->struct_size < kTableSize10 || !HasAllFunctions(*table)) {
    return broken("claims ABI version ", version, " but lacks some of its functions");
  }
  const LockstepInfo* info = table->describe();
  if (info == nullptr || info->struct_size < kInfoSize10 || !info->name || !info->library_version || !info->launcher) {
    return broken("doesn't describe itself fully");
  }
  return Plugin(table, {.name = info->name,
                        .library_version = info->library_version,
                        .path = path,
                        .host_memory = (info->flags & LOCKSTEP_HOST_MEMORY) != 0,
                        .cuda_memory = (info->flags & LOCKSTEP_CUDA_MEMORY) != 0,
                        .launcher = info->launcher,
                        .atomic_barrier = (info->flags & LOCKSTEP_ATOMIC_BARRIER) != 0});
}

std::vector<std::string> AvailablePlugins() {
  std::set<std::string> names;
  for (const fs::path& folder : SearchFolders()) {
    for (const fs::path& path : Entries(folder)) {
      const std::string file = path.filename();
      std::string_view name = file;
      if (absl::ConsumePrefix(&name, kPrefix) && absl::ConsumeSuffix(&name, kSuffix)) names.emplace(name);
    }
  }
  return {names.begin(), names.end()};
}

}  // namespace lockstep::comm
