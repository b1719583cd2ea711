#include "comm/control/agent_channel.h"

#include "base/status.h"
#include "comm/wire/network.h"

namespace lockstep::comm {

void TellAgent(const LaunchEnvironment& environment, Report report) {
  const bool wanted = report.event == Report::Event::kMet || environment.elasticity != Elasticity::kNone;
  if (environment.launcher_id.empty() || !wanted) return;
  absl::StatusOr<Descriptor> socket = DialLocal(environment.launcher_id);
  if (!socket.ok()) return;
  report.local_rank = environment.local_rank.value_or(0);
  Connection(*std::move(socket)).Send(Encode(Kind::kReport, report.Write()));
}

absl::StatusOr<AgentChannel> AgentChannel::Open(const std::string& launcher_id) {
  AgentChannel channel;
  ASSIGN_OR_RETURN(channel.listener_, ListenLocal(launcher_id));
  return channel;
}

std::vector<Report> AgentChannel::Take() {
  for (Descriptor socket = Accept(listener_); socket.valid(); socket = Accept(listener_))
    callers_.emplace_back(std::move(socket));
  std::vector<Message> inbox;
  for (Connection& caller : callers_) caller.Pump(inbox);
  callers_.remove_if([](const Connection& caller) { return caller.closed(); });
  std::vector<Report> reports;
  for (const Message& message : inbox) {
    if (message.kind == Kind::kReport) reports.push_back(Report::Read(message.fields));
  }
  return reports;
}

}  // namespace lockstep::comm
