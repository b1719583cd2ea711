#ifndef COMM_RENDEZVOUS_RENDEZVOUS_H_
#define COMM_RENDEZVOUS_RENDEZVOUS_H_

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "comm/control/hub.h"
#include "comm/launch/launch_environment.h"
#include "comm/membership/protocol.h"
#include "comm/membership/timing.h"
#include "comm/rendezvous/meeting_point.h"
#include "comm/wire/connection.h"

namespace lockstep::comm {

struct Admission {
  std::unique_ptr<Hub> hub;  // Rank 0's.
  Connection connection;
  Roster roster;  // With the address filled in.
  std::vector<Message> unread;
};

// What this process says of itself.
Hello HelloOf(const LaunchEnvironment& environment);

// Starts the hub if this is rank 0, and waits until it has admitted all ranks. They may come in any order. Unless
// `secret` is empty, the hub and each rank prove to each other that they know it.
absl::StatusOr<Admission> Rendezvous(const LaunchEnvironment& environment, const Hello& hello,
                                     const std::string& secret, MeetingPoint& point, Timing timing,
                                     const std::function<void(const std::string&)>& warn);

// For a launcher whose worker died before the rendezvous: goes there in its place, so that ranks on other nodes fail
// at once. Blocks for some seconds at most.
void ReportDeath(const LaunchEnvironment& worker, const std::string& secret);

}  // namespace lockstep::comm

#endif  // COMM_RENDEZVOUS_RENDEZVOUS_H_
