#ifndef COMM_WIRE_HOST_NAME_H_
#define COMM_WIRE_HOST_NAME_H_

#include <algorithm>
#include <string_view>

#include "absl/status/status.h"
#include "base/status.h"

namespace lockstep::comm {

// Refuses what can never resolve, which ranks would otherwise try until their time-out. `source` names the setting.
inline absl::Status CheckHostName(std::string_view host, std::string_view source) {
  // An IPv6 address has at least two colons.
  if (std::ranges::count(host, ':') != 1 && host.find_first_of("/[], \t\r\n") == host.npos) return absl::OkStatus();
  return Invalid(source, " is '", host, "', and must be one host's name or address.\nThe port is set by itself.");
}

}  // namespace lockstep::comm

#endif  // COMM_WIRE_HOST_NAME_H_
