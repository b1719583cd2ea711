#ifndef TRAINERS_SETTINGS_SETTINGS_H_
#define TRAINERS_SETTINGS_SETTINGS_H_

#include <limits>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "absl/status/statusor.h"
#include "trainers/settings/config.h"

namespace lockstep {

enum class Role {
  kMathematics,  // Changes the result.
  kLength,       // Changes only where the run ends.
  kPlacement,    // Changes how the work is spread and carried; under the `ordered` reduction, not the result.
  kLocal,        // Names, paths and bookkeeping. May differ between hosts.
};

enum class Scope {
  kAnyRun,
  kCommand,  // Only `lockstep train` has it. A program's own loop decides such things in its code.
};

// One row of table.inc.
struct Setting {
  std::string group;
  std::string key;
  std::variant<bool Config::*, int64_t Config::*, double Config::*, std::string Config::*> field;
  Scope scope;
  Role role;
  std::string value_name;  // For --help. Empty for a switch; "a|b" lists the only choices.
  std::string help;
  double least = 0;
  double most = std::numeric_limits<int32_t>::max();

  std::string flag() const;  // The key in kebab-case.
  std::string Text(const Config& config) const;
  // Parses and checks `text`. The error does not name the key, which the caller knows as the user spelled it.
  absl::Status Set(Config& config, std::string_view text) const;
};

const std::vector<Setting>& Settings();

// Takes a key in either spelling. The error suggests the nearest one.
absl::StatusOr<const Setting*> FindSetting(std::string_view key);

// Null unless `key` is a setting of any run.
const Setting* SettingOfAnyRun(std::string_view key);

// The settings whose values differ.
std::vector<const Setting*> Differences(const Config& a, const Config& b);

// Every setting in TOML, or only those of any run.
std::string ToToml(const Config& config, Scope scope = Scope::kCommand);

// Refuses combinations that can't work, or in which a setting would be ignored.
absl::Status Validate(const Config& config);

}  // namespace lockstep

#endif  // TRAINERS_SETTINGS_SETTINGS_H_
