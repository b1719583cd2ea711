#ifndef COMM_WIRE_SECRET_H_
#define COMM_WIRE_SECRET_H_

#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "comm/launch/launch_environment.h"

namespace lockstep::comm {

inline constexpr char kSecretVariable[] = "LOCKSTEP_SECRET";

// LOCKSTEP_SECRET, or the content of LOCKSTEP_SECRET_FILE, without white space around it. If neither is set, it is the
// user's own, which is made on first use. It is empty only under LOCKSTEP_TRUST_NETWORK=1.
absl::StatusOr<std::string> ReadSecret(const Variables& variables = ProcessVariables());

// What to do on this node if rank 0, on `first_host`, has another secret.
std::string HowToShareSecret(const std::string& first_host, const Variables& variables = ProcessVariables());

}  // namespace lockstep::comm

#endif  // COMM_WIRE_SECRET_H_
