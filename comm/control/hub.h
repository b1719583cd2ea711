#ifndef COMM_CONTROL_HUB_H_
#define COMM_CONTROL_HUB_H_

#include <atomic>
#include <functional>
#include <map>
#include <string>
#include <thread>

#include "comm/membership/membership.h"
#include "comm/wire/connection.h"
#include "comm/wire/descriptor.h"

namespace lockstep::comm {

// The centre of a job's control plane: a thread in rank 0's process to which every rank, 0 included, has a connection.
// It checks that a caller knows the secret. From then on it only passes events to the Membership, and carries out the
// actions that come back.
class Hub {
 public:
  // An empty `secret` lets anyone in. `warn` runs on the hub's thread.
  Hub(Descriptor listener, Hello own, std::string secret, Timing timing, std::function<void(const std::string&)> warn);
  // Waits up to a few seconds for the ranks to take their last message.
  ~Hub();

  // As in Job, for any thread.
  bool has_newcomers() const { return has_newcomers_; }
  int available_nodes() const { return available_nodes_; }

 private:
  struct Caller {
    Connection connection;
    double last_heard = 0;
    bool accepted = false;  // By the membership.
  };

  void Run();
  void Read(PeerId id, Caller& caller, double now);
  void Handshake(PeerId id, Caller& caller, const Message& message);
  void Refuse(Connection& connection, const absl::Status& objection);
  void CarryOutActions();

  Descriptor listener_;
  const std::string secret_;
  const Timing timing_;
  const std::function<void(const std::string&)> warn_;
  Membership membership_;
  std::map<PeerId, Caller> callers_;
  PeerId next_id_ = 0;

  std::atomic<bool> has_newcomers_ = false;
  std::atomic<int> available_nodes_ = 0;
  std::atomic<bool> stop_ = false;
  std::thread thread_;
};

}  // namespace lockstep::comm

#endif  // COMM_CONTROL_HUB_H_
