#include "comm/control/lobby.h"

#include <algorithm>
#include <set>

#include "base/status.h"

namespace lockstep::comm {
namespace {

using Standing = Peer::Standing;
using Node = std::tuple<std::string, std::string, std::string>;

}  // namespace

void Lobby::Record(const std::string& round, const std::string& value) {
  if (first_.elasticity == Elasticity::kLive && !open() && IsPlayedBack(round))
    start_up_.insert(start_up_.end(), {round, value});
}

absl::Status Lobby::Handle(Peer& newcomer, const Message& message) const {
  if (message.kind == Kind::kReady && newcomer.standing == Standing::kStarting && message.fields.size() == 1) {
    newcomer.standing = Standing::kReady;
    newcomer.seat = message.fields[0];
  } else if (message.kind == Kind::kWithdrawal) {
    newcomer.Dismiss({absl::CancelledError("this process has withdrawn.")});
  } else if (message.kind == Kind::kComplaint) {
    const absl::Status error = Complaint::Read(message.fields).error;
    newcomer.Dismiss({error});
    return Prefixed(error, "process ", newcomer.hello.pid, " on ", newcomer.hello.host, ": ");
  }
  return absl::OkStatus();
}

void Lobby::Tend(double now) {
  if (!open()) return;
  std::set<Node> nodes;
  for (Peer& peer : peers_) {
    if (peer.standing == Standing::kNewcomer) {
      Welcome(peer);
      peer.last_heard = now;
    } else if (peer.newcomer() && (peer.connection.closed() || now - peer.last_heard > timing_.patience())) {
      peer.Dismiss({absl::CancelledError("rank 0 has stopped waiting for this process, which was frozen or cut off.")});
    }
    if (peer.member() || peer.standing == Standing::kReady) nodes.insert(peer.node());
  }
  nodes_ = static_cast<int>(nodes.size());
  has_admissible_ = !Admissible().empty();
}

void Lobby::Welcome(Peer& newcomer) {
  if (newcomer.hello.local_rank < 0) newcomer.hello.local_rank = FreeLocalRank(newcomer);
  newcomer.standing = Standing::kStarting;
  const Roster roster{.timeout = timing_.timeout,
                      .address = newcomer.outside_address.empty() ? "127.0.0.1" : "",
                      .rank = 1,
                      .local_rank = newcomer.hello.local_rank,
                      .start_up = start_up_,
                      .hosts = {first_.host, newcomer.hello.host},
                      .nodes = {0, 1}};
  newcomer.connection.Send(Encode(Kind::kRoster, roster.Write()));
}

int Lobby::FreeLocalRank(const Peer& newcomer) const {
  std::set<int> taken;
  for (const Peer& peer : peers_) {
    if ((peer.member() || peer.newcomer()) && peer.hello.host == newcomer.hello.host)
      taken.insert(peer.hello.local_rank);
  }
  int free = 0;
  while (taken.contains(free)) ++free;
  return free;
}

std::vector<Peer*> Lobby::Admissible() const {
  int ranks = 0;
  std::set<Node> nodes;
  std::set<std::string> seats, starting_launchers;
  const auto count = [&](const Peer& peer) {
    ++ranks;
    nodes.insert(peer.node());
    if (!peer.seat.empty()) seats.insert(peer.seat);
  };
  for (const Peer& peer : peers_) {
    if (peer.member()) count(peer);
    if (peer.standing == Standing::kStarting) starting_launchers.insert(peer.hello.launcher_id);
  }
  std::vector<Peer*> admissible;
  for (Peer& peer : peers_) {
    // A launcher's workers come in together, as each admission sends the whole state.
    if (peer.standing != Standing::kReady || starting_launchers.contains(peer.hello.launcher_id)) continue;
    const bool node_fits = first_.max_nodes == 0 || std::ssize(nodes) < first_.max_nodes || nodes.contains(peer.node());
    if (ranks >= most_ranks_ || !node_fits || seats.contains(peer.seat)) continue;
    count(peer);
    admissible.push_back(&peer);
  }
  return admissible;
}

void Lobby::DismissAll(const Verdict& verdict) {
  for (Peer& peer : peers_) {
    if (peer.newcomer()) peer.Dismiss(verdict);
  }
}

}  // namespace lockstep::comm
