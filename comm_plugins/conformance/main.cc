// lockstep-conformance: checks a plugin against the contract of lockstep_comm.h, with LibTorch loaded as in training.
#include <dlfcn.h>
#include <getopt.h>

#include <cerrno>
#include <charconv>
#include <cstddef>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <string>
#include <system_error>

#include "comm/abi/lockstep_comm.h"
#include "comm_plugins/conformance/rank.h"
#include "comm_plugins/conformance/scenario.h"

namespace lockstep::conformance {
namespace {

constexpr char kUsage[] = R"(Checks a communication plugin on this host, with each kind of memory that it takes.

usage: lockstep-conformance [--max-ranks=N] [--timeout=SECONDS] PLUGIN.so

  --max-ranks=N      Leave out the scenarios with more than N ranks, 1 to 4 (default 4).
  --timeout=SECONDS  Fail a scenario that takes longer (default 120).

Exits with 0 if the plugin passes, 1 if it fails, and 2 if it can't be checked.
)";

struct Options {
  std::string path;
  int max_ranks = 4;
  int timeout_seconds = 120;
};

[[noreturn]] void Refuse(const std::string& cause, const char* way_out) {
  std::fprintf(stderr, "error: %s\n       %s\n", cause.c_str(), way_out);
  std::exit(2);
}

int ParseNumber(const std::string& flag, const std::string& text, int most) {
  int value = 0;
  const char* const end = text.data() + text.size();
  if (std::from_chars(text.data(), end, value).ptr != end || value < 1 || value > most) {
    Refuse(flag + " is '" + text + "'.", ("Give a whole number from 1 to " + std::to_string(most) + ".").c_str());
  }
  return value;
}

Options ParseOptions(int argc, char** argv) {
  const option flags[] = {{"max-ranks", required_argument, nullptr, 'r'},
                          {"timeout", required_argument, nullptr, 't'},
                          {"help", no_argument, nullptr, 'h'},
                          {}};
  Options options;
  for (int flag = 0; (flag = getopt_long(argc, argv, ":h", flags, nullptr)) != -1;) {
    if (flag == 'r') options.max_ranks = ParseNumber("--max-ranks", optarg, 4);
    if (flag == 't') options.timeout_seconds = ParseNumber("--timeout", optarg, 86400);
    if (flag == 'h') std::exit(std::fputs(kUsage, stdout) < 0);
    if (flag == '?' || flag == ':')
      Refuse(std::string(argv[optind - 1]) + " is no flag, or lacks its value.", "See --help.");
  }
  if (optind != argc - 1) Refuse("exactly one plugin must be named.", "See --help.");
  // Under `bazel run`, a relative path still means the folder that the command was typed in.
  const char* const typed_in = std::getenv("TEST_SRCDIR") == nullptr ? std::getenv("BUILD_WORKING_DIRECTORY") : nullptr;
  options.path = std::filesystem::absolute(std::filesystem::path(typed_in != nullptr ? typed_in : "") / argv[optind]);
  return options;
}

bool IsComplete(const LockstepPlugin& t) {
  if (t.struct_size < offsetof(LockstepPlugin, shutdown) + sizeof t.shutdown) return false;
  if (!(t.describe && t.create && t.abort && t.destroy && t.all_reduce && t.broadcast && t.all_gather && t.all_to_all &&
        t.barrier && t.test && t.wait && t.stream_wait && t.release && t.shutdown)) {
    return false;
  }
  const LockstepInfo* const info = t.describe();
  return info && info->struct_size >= offsetof(LockstepInfo, launcher) + sizeof info->launcher && info->name &&
         info->library_version && info->launcher && (info->flags & (LOCKSTEP_HOST_MEMORY | LOCKSTEP_CUDA_MEMORY));
}

Plugin Load(const std::string& path) {
  // As Lockstep's loader does, since LibTorch exports another Gloo.
  const bool deep = std::filesystem::path(path).filename().string().find("gloo") != std::string::npos;
  void* const handle = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL | (deep ? RTLD_DEEPBIND : 0));
  if (handle == nullptr) Refuse(dlerror(), "Give the path of a plugin whose libraries are all installed.");
  const auto entry = reinterpret_cast<LockstepPluginEntry>(dlsym(handle, LOCKSTEP_COMM_SYMBOL));
  const LockstepPlugin* const table = entry != nullptr ? entry() : nullptr;
  if (table == nullptr)
    Refuse(path + " is no plugin.", "It must export " LOCKSTEP_COMM_SYMBOL ", which returns its table.");
  if (table->version_major != LOCKSTEP_COMM_VERSION_MAJOR) {
    Refuse(path + " has ABI version " + std::to_string(table->version_major) + ", and this suite " +
               std::to_string(LOCKSTEP_COMM_VERSION_MAJOR) + ".",
           "Build it against this release's lockstep_comm.h.");
  }
  if (!IsComplete(*table)) Refuse(path + " leaves part of its table or description empty.", "Fill every field.");
  return {path, handle, table};
}

bool Passes(const Plugin& plugin, const Scenario& scenario, bool cuda, const Options& options) {
  const char* const temporary = std::getenv("TMPDIR");
  std::string folder =
      std::string(temporary != nullptr && *temporary != '\0' ? temporary : "/tmp") + "/lockstep-XXXXXX";
  if (mkdtemp(folder.data()) == nullptr)
    Refuse("can't make " + folder + ": " + std::strerror(errno) + ".", "Set TMPDIR to a writable folder.");
  const std::string problem = Play(plugin, {folder, scenario.size, cuda, options.timeout_seconds * 1000}, scenario);
  std::error_code ignored;
  std::filesystem::remove_all(folder, ignored);
  std::printf("%-7s%s memory, %d %s: %s\n%s", problem.empty() ? "ok" : "FAILED", cuda ? "CUDA" : "host", scenario.size,
              scenario.size == 1 ? "rank" : "ranks", scenario.name, problem.c_str());
  return problem.empty();
}

int Main(const Options& options) {
  const Plugin plugin = Load(options.path);
  PlayPartIfLaunched(plugin);
  const LockstepInfo& info = *plugin.table->describe();
  std::printf("%s plugin, %s, ABI %d.%d\n", info.name, info.library_version, plugin.table->version_major,
              plugin.table->version_minor);
  for (const bool cuda : {false, true}) {
    if (!(info.flags & (cuda ? LOCKSTEP_CUDA_MEMORY : LOCKSTEP_HOST_MEMORY))) continue;
    for (const Scenario& scenario : Scenarios()) {
      // One fault tends to fail every later scenario too, and a hang costs a time-out each.
      if (scenario.size <= options.max_ranks && !Passes(plugin, scenario, cuda, options)) return 1;
    }
  }
  std::puts("The plugin passed.");
  return 0;
}

}  // namespace
}  // namespace lockstep::conformance

int main(int argc, char** argv) { return lockstep::conformance::Main(lockstep::conformance::ParseOptions(argc, argv)); }
