#include "comm/membership/newcomers.h"

#include <algorithm>
#include <set>

#include "base/status.h"

namespace lockstep::comm {
namespace {

using State = Peer::State;
using Node = std::tuple<std::string, std::string, std::string>;

}  // namespace

void Newcomers::Record(const std::string& round, const std::string& value) {
  if (leader_.elasticity == Elasticity::kLive && !open() && IsPlayedBack(round))
    start_up_.insert(start_up_.end(), {round, value});
}

absl::Status Newcomers::OnMessage(Peer& newcomer, const Message& message) {
  if (message.kind == Kind::kReady && newcomer.state == State::kStarting && message.fields.size() == 1) {
    newcomer.state = State::kReady;
    newcomer.gpu = message.fields[0];
  } else if (message.kind == Kind::kWithdrawal) {
    newcomer.Dismiss({absl::CancelledError("this process has withdrawn.")}, actions_);
  } else if (message.kind == Kind::kComplaint) {
    const absl::Status error = Complaint::Read(message.fields).error;
    newcomer.Dismiss({error}, actions_);
    return Prefixed(error, "process ", newcomer.hello.pid, " on ", newcomer.hello.host, ": ");
  }
  return absl::OkStatus();
}

void Newcomers::Update(double now) {
  if (!open()) return;
  std::set<Node> nodes;
  for (auto& [id, peer] : peers_) {
    if (peer.state == State::kWaiting) {
      Start(peer);
      peer.last_heard = now;
    } else if (peer.newcomer() && (!peer.connected || now - peer.last_heard > timing_.patience())) {
      peer.Dismiss({absl::CancelledError("rank 0 has stopped waiting for this process, which was frozen or cut off.")},
                   actions_);
    }
    if (peer.member() || peer.state == State::kReady) nodes.insert(peer.node());
  }
  nodes_ = static_cast<int>(nodes.size());
  has_admissible_ = !Admissible().empty();
}

void Newcomers::Start(Peer& newcomer) {
  if (newcomer.hello.local_rank < 0) newcomer.hello.local_rank = FreeLocalRank(newcomer);
  newcomer.state = State::kStarting;
  const Roster roster{.timeout = timing_.timeout,
                      .address = newcomer.route.peer_address.empty() ? "127.0.0.1" : "",
                      .rank = 1,
                      .local_rank = newcomer.hello.local_rank,
                      .start_up = start_up_,
                      .hosts = {leader_.host, newcomer.hello.host},
                      .nodes = {0, 1}};
  actions_.emplace_back(Send{newcomer.id, Encode(Kind::kRoster, roster.Write())});
}

int Newcomers::FreeLocalRank(const Peer& newcomer) const {
  std::set<int> taken;
  for (const auto& [id, peer] : peers_) {
    if ((peer.member() || peer.newcomer()) && peer.hello.host == newcomer.hello.host)
      taken.insert(peer.hello.local_rank);
  }
  int free = 0;
  while (taken.contains(free)) ++free;
  return free;
}

std::vector<Peer*> Newcomers::Admissible() const {
  int ranks = 0;
  std::set<Node> nodes;
  std::set<std::string> gpus, starting_agents;
  const auto count = [&](const Peer& peer) {
    ++ranks;
    nodes.insert(peer.node());
    if (!peer.gpu.empty()) gpus.insert(peer.gpu);
  };
  for (const auto& [id, peer] : peers_) {
    if (peer.member()) count(peer);
    if (peer.state == State::kStarting) starting_agents.insert(peer.hello.launcher_id);
  }
  std::vector<Peer*> admissible;
  for (auto& [id, peer] : peers_) {
    // An agent's workers come in together, as each admission sends the whole state.
    if (peer.state != State::kReady || starting_agents.contains(peer.hello.launcher_id)) continue;
    const bool node_fits =
        leader_.max_nodes == 0 || std::ssize(nodes) < leader_.max_nodes || nodes.contains(peer.node());
    if (ranks >= most_ranks_ || !node_fits || gpus.contains(peer.gpu)) continue;
    count(peer);
    admissible.push_back(&peer);
  }
  return admissible;
}

void Newcomers::DismissAll(const Verdict& verdict) {
  for (auto& [id, peer] : peers_) {
    if (peer.newcomer()) peer.Dismiss(verdict, actions_);
  }
}

}  // namespace lockstep::comm
