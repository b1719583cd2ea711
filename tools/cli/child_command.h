#ifndef TOOLS_CLI_CHILD_COMMAND_H_
#define TOOLS_CLI_CHILD_COMMAND_H_

#include <filesystem>
#include <string>
#include <utility>

#include "absl/status/statusor.h"
#include "comm/agent/process.h"

// For the subcommands that start a user's command to learn something about it.
namespace lockstep::tools {

// A new folder in the temporary one, which goes with this.
class TemporaryFolder {
 public:
  static absl::StatusOr<TemporaryFolder> Make(const std::string& prefix);
  TemporaryFolder(TemporaryFolder&& other) noexcept : path_(std::exchange(other.path_, {})) {}
  ~TemporaryFolder();

  const std::filesystem::path& path() const { return path_; }

 private:
  explicit TemporaryFolder(std::filesystem::path path) : path_(std::move(path)) {}

  std::filesystem::path path_;
};

// Passes stop signals on to the command. Returns the last of them, or 0.
absl::StatusOr<int> RunToItsEnd(const comm::Process::Options& options);

}  // namespace lockstep::tools

#endif  // TOOLS_CLI_CHILD_COMMAND_H_
