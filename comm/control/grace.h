#ifndef COMM_CONTROL_GRACE_H_
#define COMM_CONTROL_GRACE_H_

#include <chrono>
#include <cstdlib>
#include <string_view>

#include "absl/status/statusor.h"
#include "absl/strings/numbers.h"
#include "base/status.h"

// How long a rank has, after its job has failed, before it is ended by force. A launcher and its workers must agree.
namespace lockstep::comm {

inline constexpr char kGraceVariable[] = "LOCKSTEP_GRACE";

inline absl::StatusOr<double> ParseGrace(std::string_view text, std::string_view source) {
  if (double seconds = 0; absl::SimpleAtod(text, &seconds) && seconds >= 1 && seconds <= 1e6) return seconds;
  return Invalid(source, " is '", text, "', and must be a number of seconds from 1 to 1000000.");
}

inline absl::StatusOr<double> GraceSeconds(std::chrono::duration<double> otherwise) {
  const char* text = std::getenv(kGraceVariable);
  return text == nullptr || *text == '\0' ? otherwise.count() : ParseGrace(text, kGraceVariable);
}

}  // namespace lockstep::comm

#endif  // COMM_CONTROL_GRACE_H_
