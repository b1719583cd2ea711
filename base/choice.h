#ifndef BASE_CHOICE_H_
#define BASE_CHOICE_H_

#include <algorithm>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "absl/strings/str_join.h"
#include "base/status.h"
#include "base/text.h"

namespace lockstep {

// The error reads on from the setting's name, which the caller puts before it.
inline absl::Status CheckChoice(std::string_view value, const std::vector<std::string>& choices) {
  if (std::ranges::count(choices, value) > 0) return absl::OkStatus();
  return Invalid("must be one of ", absl::StrJoin(choices, ", "), "; not '", value, "'.", DidYouMean(value, choices));
}

}  // namespace lockstep

#endif  // BASE_CHOICE_H_
