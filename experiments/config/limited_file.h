#ifndef EXPERIMENTS_CONFIG_LIMITED_FILE_H_
#define EXPERIMENTS_CONFIG_LIMITED_FILE_H_

#include <filesystem>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"

namespace lockstep::experiments {

// Reads a file that the user named, or a pipe, and refuses one of more than `most_mib` MiB without reading it whole.
// `kind` is for the message, such as "a log". All errors are bad input.
absl::StatusOr<std::string> ReadLimitedFile(const std::filesystem::path& path, size_t most_mib, std::string_view kind);

}  // namespace lockstep::experiments

#endif  // EXPERIMENTS_CONFIG_LIMITED_FILE_H_
