#ifndef EXPERIMENTS_CONFIG_CONFIG_FILE_H_
#define EXPERIMENTS_CONFIG_CONFIG_FILE_H_

#include <filesystem>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "trainers/settings/config.h"

namespace toml {
inline namespace v3 {
class table;  // NOLINT(readability-identifier-naming)
}
}  // namespace toml

namespace lockstep::experiments {

// The text of an experiment or a study, if it is no larger than 1 MiB.
absl::StatusOr<std::string> ReadTomlText(const std::filesystem::path& path);

// Errors give `source`, the line and the cause.
absl::StatusOr<toml::table> ParseToml(std::string_view text, const std::string& source);

// Sets each key of `table`. Errors give the file and line that the key was parsed from.
absl::Status ApplyTable(const toml::table& table, Config& config);

// `base` with the settings of a TOML text laid over it.
absl::StatusOr<Config> ParseConfig(std::string_view text, const std::string& source, Config base = {});

// `path` if there is such a file, else the installed experiment of that name, if there is one.
std::filesystem::path FindExperiment(const std::filesystem::path& path);

// An experiment's file. The name defaults to the file's.
absl::StatusOr<Config> ReadConfig(const std::filesystem::path& path, Config base = {});

}  // namespace lockstep::experiments

#endif  // EXPERIMENTS_CONFIG_CONFIG_FILE_H_
