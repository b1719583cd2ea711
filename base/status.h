#ifndef BASE_STATUS_H_
#define BASE_STATUS_H_

#include <string_view>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"

#define RETURN_IF_ERROR(expression)                                            \
  do {                                                                         \
    if (absl::Status failure_ = (expression); !failure_.ok()) return failure_; \
  } while (false)

#define LOCKSTEP_JOIN_TOKENS(a, b) a##b
#define LOCKSTEP_JOIN(a, b) LOCKSTEP_JOIN_TOKENS(a, b)
#define LOCKSTEP_ASSIGN_OR_RETURN(result, target, ...) \
  auto result = (__VA_ARGS__);                         \
  if (!result.ok()) return std::move(result).status(); \
  target = *std::move(result)
#define ASSIGN_OR_RETURN(target, ...) LOCKSTEP_ASSIGN_OR_RETURN(LOCKSTEP_JOIN(result_, __LINE__), target, __VA_ARGS__)

namespace lockstep {

// An error in what the user gave. A message names the thing and the cause; a second line gives the way out.
template <typename... Pieces>
absl::Status Invalid(const Pieces&... pieces) {
  return absl::InvalidArgumentError(absl::StrCat(pieces...));
}

// `status` with another message, and all its marks.
inline absl::Status Reworded(const absl::Status& status, std::string_view message) {
  absl::Status reworded(status.code(), message);
  status.ForEachPayload([&](std::string_view mark, const absl::Cord& value) { reworded.SetPayload(mark, value); });
  return reworded;
}

// `status` with `pieces` put before its message.
template <typename... Pieces>
absl::Status Prefixed(const absl::Status& status, const Pieces&... pieces) {
  return status.ok() ? status : Reworded(status, absl::StrCat(pieces..., status.message()));
}

}  // namespace lockstep

#endif  // BASE_STATUS_H_
