#ifndef COMM_AGENT_LEADERSHIP_H_
#define COMM_AGENT_LEADERSHIP_H_

#include <chrono>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>

#include "comm/agent/launch_plan.h"
#include "comm/agent/lease.h"
#include "comm/wire/descriptor.h"

namespace lockstep::comm {

// Which node has rank 0, and so writes the run.
//
// In an elastic run, that node's agent holds a lease in the run's folder. Another takes over when the lease is given up
// or no longer renewed, but only if it has seen it change, which proves that the two share the folder. So the far half
// of a cut network can't: the lease is still renewed, or it never saw one. Taking over ousts the folder's writer.
class Leadership {
 public:
  // Leads if this is the cluster's first node, unless another has taken over. Finding that out may take as long as a
  // lease lasts. `plan` outlives it.
  explicit Leadership(const LaunchPlan& plan);

  bool leads() const { return leads_; }
  bool took_over() const { return took_over_; }
  const std::string& master_addr() const { return master_addr_; }
  // What the leader has exited with, if the run is over.
  std::optional<int> final_status() const { return final_status_; }

  // Returns whether any of the above has changed. It can't take over with no `own_address`.
  bool Refresh(const std::string& own_address);
  // For a node that doesn't lead: waits until a lease that is held has been renewed, or has run out.
  void AwaitRenewal();
  void End(int status);

 private:
  using Clock = std::chrono::steady_clock;

  bool Look();
  void AwaitChange();
  bool IsRenewed() const { return seen_.held && Clock::now() - changed_ < duration_; }
  bool TakeLease(const std::string& address);

  const LaunchPlan& plan_;
  const std::filesystem::path folder_;  // Of the leases. Empty if no other node can take over.
  const std::string job_;
  const std::chrono::duration<double> duration_;
  Descriptor claim_;  // Among launchers on one host.
  std::unique_ptr<Lease> lease_;
  LeaseState seen_;
  Clock::time_point changed_ = Clock::now();
  bool leads_ = false;
  bool took_over_ = false;
  bool saw_leader_ = false;
  std::string master_addr_;
  std::optional<int> final_status_;
};

}  // namespace lockstep::comm

#endif  // COMM_AGENT_LEADERSHIP_H_
