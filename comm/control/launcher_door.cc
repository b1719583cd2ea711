#include "comm/control/launcher_door.h"

#include "absl/strings/str_cat.h"
#include "base/status.h"
#include "comm/control/network.h"

namespace lockstep::comm {

void TellLauncher(const LaunchEnvironment& environment, Report report) {
  const bool wanted = report.event == Report::Event::kMet || environment.elasticity != Elasticity::kNone;
  if (environment.launcher_id.empty() || !wanted) return;
  absl::StatusOr<Descriptor> socket = DialLocal(environment.launcher_id);
  if (!socket.ok()) return;
  const Fields fields = {absl::StrCat(static_cast<int>(report.event)), std::move(report.text),
                         absl::StrCat(static_cast<int>(report.code)), absl::StrCat(environment.local_rank.value_or(0))};
  Connection(*std::move(socket)).Send(Encode(Kind::kReport, fields));
}

absl::StatusOr<LauncherDoor> LauncherDoor::Open(const std::string& launcher_id) {
  LauncherDoor door;
  ASSIGN_OR_RETURN(door.listener_, ListenLocal(launcher_id));
  return door;
}

bool LauncherDoor::WasKnockedAt() {
  for (Descriptor socket = Accept(listener_); socket.valid(); socket = Accept(listener_)) {
    callers_.emplace_back(std::move(socket));
    knocked_at_ = true;
  }
  return knocked_at_;
}

std::vector<Report> LauncherDoor::Take() {
  if (!WasKnockedAt()) return {};
  std::vector<Message> inbox;
  for (Connection& caller : callers_) caller.Pump(inbox);
  callers_.remove_if([](const Connection& caller) { return caller.closed(); });
  std::vector<Report> reports;
  for (const auto& [kind, fields, verified] : inbox) {
    if (kind != Kind::kReport || fields.size() < 4) continue;
    reports.push_back({static_cast<Report::Event>(std::stoi(fields[0])), fields[1],
                       static_cast<absl::StatusCode>(std::stoi(fields[2])), std::stoi(fields[3])});
  }
  return reports;
}

}  // namespace lockstep::comm
