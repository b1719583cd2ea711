#ifndef COMM_CONTROL_AGENT_CHANNEL_H_
#define COMM_CONTROL_AGENT_CHANNEL_H_

#include <list>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "comm/launch/launch_environment.h"
#include "comm/membership/protocol.h"
#include "comm/wire/connection.h"

// Carries workers' reports to the agent that started them.
namespace lockstep::comm {

// Never blocks, and does nothing under another launcher. Only the agent of an elastic job gets more than kMet.
void TellAgent(const LaunchEnvironment& environment, Report report);

class AgentChannel {
 public:
  static absl::StatusOr<AgentChannel> Open(const std::string& launcher_id);

  // Those that have come since the last call. Never blocks.
  std::vector<Report> Take();

 private:
  Descriptor listener_;
  std::list<Connection> callers_;
};

}  // namespace lockstep::comm

#endif  // COMM_CONTROL_AGENT_CHANNEL_H_
