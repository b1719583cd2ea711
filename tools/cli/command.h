#ifndef TOOLS_CLI_COMMAND_H_
#define TOOLS_CLI_COMMAND_H_

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"

namespace lockstep::tools {

struct Flag {
  std::string name;        // Kebab-case, without the dashes.
  std::string value_name;  // Empty for a switch, which also gets a --no- form.
  std::string help;
  std::string group = "Options";  // The heading in --help; empty hides the flag.
  std::string short_name;         // One letter, or empty.
};

// What the user typed after the command's name.
struct Arguments {
  std::vector<std::string> positional;
  // The values of each flag that was given, in order. A switch's are "true" or "false".
  std::map<std::string, std::vector<std::string>> flags;
  // The whole command line, from the program's name on.
  std::vector<std::string> argv;

  std::optional<std::string> Last(const std::string& flag) const {
    const auto found = flags.find(flag);
    return found == flags.end() ? std::nullopt : std::optional(found->second.back());
  }
};

// One subcommand of `lockstep`. It runs in the folder that the user typed the command in.
struct Command {
  std::string name;
  std::string summary;
  std::string positional_name;  // Such as "FILE.toml". Empty if the command takes none; `run` checks the number.
  std::string positional_help;
  std::vector<Flag> flags;
  std::string footer;  // Examples, shown last in --help.
  // Returns the exit status, or an error that is then printed and ends the program with `error_status`, or
  // with 2 if it is kInvalidArgument.
  std::function<absl::StatusOr<int>(const Arguments&)> run;
  int error_status = 1;
};

}  // namespace lockstep::tools

#endif  // TOOLS_CLI_COMMAND_H_
