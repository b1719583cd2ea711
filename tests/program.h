#ifndef TESTS_PROGRAM_H_
#define TESTS_PROGRAM_H_

#include <sys/types.h>

#include <filesystem>
#include <functional>
#include <string>
#include <vector>

// Runs the real `lockstep` as a user would.
namespace lockstep::tools {

using Words = std::vector<std::string>;

inline Words operator+(Words a, const Words& b) {
  a.insert(a.end(), b.begin(), b.end());
  return a;
}

struct Outcome {
  int status = 0;      // 128 plus the signal, if one ended it.
  std::string output;  // Both streams.
};

class Program {
 public:
  // Leading NAME=VALUE words go into its environment. It starts in a process group of its own, in `folder`.
  Program(const Words& words, const std::filesystem::path& folder, const std::function<void()>& in_child = {});

  pid_t pid() const { return pid_; }
  std::vector<pid_t> Children() const;
  // Polls until `condition` holds, and says whether it did before the program ended.
  bool RunsUntil(const std::function<bool()>& condition) const;
  // Fails the test if any process that it started outlives it for long.
  Outcome Wait() const;

 private:
  pid_t pid_;
  std::filesystem::path log_;
};

Outcome Lockstep(const Words& words, const std::filesystem::path& folder = ".");

// A folder that holds experiment.toml: two epochs on the embedded data, unless `settings` say otherwise.
std::filesystem::path FolderWithExperiment(const std::string& settings = "");

// The host plugins. A test that uses them fails in a build that lacks one.
Words Plugins();

int64_t CountLines(const std::filesystem::path& file);

// All of a finished run that must not depend on placement or interruption.
std::string ResultOf(const std::filesystem::path& run);

}  // namespace lockstep::tools

#endif  // TESTS_PROGRAM_H_
