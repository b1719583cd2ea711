#ifndef COMM_RENDEZVOUS_MEETING_POINT_H_
#define COMM_RENDEZVOUS_MEETING_POINT_H_

#include <functional>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "comm/launch/launch_environment.h"
#include "comm/plugin.h"
#include "comm/wire/descriptor.h"

namespace lockstep::comm {

// Where the hub listens, which each launcher lets ranks find in its own way.
struct MeetingPoint {
  Descriptor listener;                               // Rank 0's.
  std::function<absl::StatusOr<Descriptor>()> dial;  // One attempt.
  std::string where;                                 // For messages: "node-a:29500", "this host".
  std::optional<Plugin> plugin;                      // If it took one, which then wants shutting down.
};

// `interface` and `timeout` matter only under an mpirun over several hosts, where MPI itself carries the address.
absl::StatusOr<MeetingPoint> FindMeetingPoint(const LaunchEnvironment& environment, const std::string& interface,
                                              double timeout);

}  // namespace lockstep::comm

#endif  // COMM_RENDEZVOUS_MEETING_POINT_H_
