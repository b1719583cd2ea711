#ifndef DATA_SOURCES_HTTP_H_
#define DATA_SOURCES_HTTP_H_

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"

namespace lockstep::data {

struct HttpLimits {
  int stall_seconds = 30;  // For connecting, and for a transfer that all but stands still.
  int64_t max_bytes = int64_t{512} << 20;
  // A transfer that would take longer, at its speed in the last `stall_seconds`, fails as kDeadlineExceeded. 0 for
  // none.
  double most_seconds = 1800;
};

// Blocks until the body has come. `progress` gets the bytes so far and the total, or 0 if that is unknown.
// An error gives only the cause, not the URL.
absl::StatusOr<std::string> HttpGet(const std::string& url, const HttpLimits& limits,
                                    absl::FunctionRef<void(int64_t, int64_t)> progress);

// The file of trusted certificates that the environment names, or else the distribution's, below `root`.
// libcurl's own default lies in the prefix where it was first installed, which an installed Lockstep doesn't have.
std::optional<std::filesystem::path> FindCertificates(const std::filesystem::path& root = "/");

}  // namespace lockstep::data

#endif  // DATA_SOURCES_HTTP_H_
