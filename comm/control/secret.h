#ifndef COMM_CONTROL_SECRET_H_
#define COMM_CONTROL_SECRET_H_

#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "comm/launch/launch_environment.h"

namespace lockstep::comm {

inline constexpr char kSecretVariable[] = "LOCKSTEP_SECRET";

// LOCKSTEP_SECRET, or the content of LOCKSTEP_SECRET_FILE, without white space around it. Empty if neither is set.
absl::StatusOr<std::string> ReadSecret(const Variables& variables = ProcessVariables());

// For a job with no secret: on its first rank, says that anyone may join, unless the meeting point is out of the
// network's reach. It then sets LOCKSTEP_TRUST_NETWORK, which keeps this process and its children from saying it again.
void NoteTrustInNetwork(const LaunchEnvironment& environment);

}  // namespace lockstep::comm

#endif  // COMM_CONTROL_SECRET_H_
