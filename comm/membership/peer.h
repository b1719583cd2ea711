#ifndef COMM_MEMBERSHIP_PEER_H_
#define COMM_MEMBERSHIP_PEER_H_

#include <map>
#include <string>
#include <tuple>

#include "comm/membership/action.h"
#include "comm/membership/protocol.h"

namespace lockstep::comm {

// The two ends of a connection to the hub, if it comes from another host. Otherwise both are empty.
struct Route {
  std::string peer_address;
  std::string hub_address;
};

// A process that the membership has accepted.
struct Peer {
  enum class State {
    kWaiting,   // A newcomer that waits for the job to open.
    kStarting,  // A newcomer that plays back rank 0's start-up.
    kReady,     // A newcomer that waits for a place.
    kMember,
    kRegrouping,  // A member that waits for the next generation.
    kGone,        // It has had its last message.
  };

  bool newcomer() const { return state < State::kMember; }
  bool member() const { return state == State::kMember || state == State::kRegrouping; }
  // The same for all processes of a node.
  auto node() const { return std::tie(hello.host, hello.node_rank, route.peer_address); }

  void Dismiss(const Verdict& verdict, Actions& actions) {
    actions.emplace_back(Send{id, Encode(Kind::kVerdict, verdict.Write())});
    state = State::kGone;
  }

  PeerId id;
  State state;
  Hello hello;  // A member's rank is kept up to date.
  Route route;
  double last_heard = 0;
  bool connected = true;
  std::string gpu;  // As in Job::Open.
  Fields collect;   // Its part of the current round.
};

using Peers = std::map<PeerId, Peer>;

}  // namespace lockstep::comm

#endif  // COMM_MEMBERSHIP_PEER_H_
