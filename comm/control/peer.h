#ifndef COMM_CONTROL_PEER_H_
#define COMM_CONTROL_PEER_H_

#include <optional>
#include <string>
#include <tuple>

#include "comm/control/connection.h"
#include "comm/control/protocol.h"

namespace lockstep::comm {

// A process that has connected to the hub.
struct Peer {
  enum class Standing {
    kStranger,
    kNewcomer,  // Waits for the job to open.
    kStarting,  // A newcomer that plays back rank 0's start-up.
    kReady,     // A newcomer that waits for a place.
    kMember,
    kGone,  // It has had its last message. The connection stays, so that a frozen process finds that when it thaws.
  };

  bool newcomer() const { return standing > Standing::kStranger && standing < Standing::kMember; }
  bool member() const { return standing == Standing::kMember; }
  // The same for all processes of a node.
  auto node() const { return std::tie(hello.host, hello.node_rank, outside_address); }

  void Dismiss(const Verdict& verdict) {
    connection.Send(Encode(Kind::kVerdict, verdict.Write()));
    standing = Standing::kGone;
  }

  Connection connection;
  double last_heard = 0;
  Standing standing = Standing::kStranger;
  Hello hello;                  // Unless it is a stranger. A member's rank is kept up to date.
  std::string outside_address;  // Empty for a peer on this host.
  std::string seat;             // As in Job::Open.
  Fields collect;               // Its part of the current round.
  bool regrouping = false;
};

}  // namespace lockstep::comm

#endif  // COMM_CONTROL_PEER_H_
