#ifndef COMM_RENDEZVOUS_H_
#define COMM_RENDEZVOUS_H_

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "comm/connection.h"
#include "comm/hub.h"
#include "comm/launch_environment.h"
#include "comm/meeting_point.h"
#include "comm/protocol.h"
#include "comm/timing.h"

namespace lockstep::comm {

struct Seat {
  std::unique_ptr<Hub> hub;  // Rank 0's.
  Connection connection;
  Roster roster;  // With the address filled in.
  std::vector<Message> unread;
};

// Starts the hub if this is rank 0, and waits until it has seated all ranks. They may come in any order.
absl::StatusOr<Seat> Rendezvous(const LaunchEnvironment& environment, MeetingPoint& point, Timing timing,
                                const std::function<void(const std::string&)>& warn);

}  // namespace lockstep::comm

#endif  // COMM_RENDEZVOUS_H_
