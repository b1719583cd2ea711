#ifndef TOOLS_CLI_LAUNCHER_ELASTIC_LEADERSHIP_H_
#define TOOLS_CLI_LAUNCHER_ELASTIC_LEADERSHIP_H_

#include <filesystem>
#include <optional>
#include <string>

#include "comm/control/descriptor.h"
#include "tools/cli/launcher/cluster_flags.h"

namespace lockstep::tools {

// Which node of an elastic run has rank 0, and so writes the run.
//
// That node's launcher holds a lock on a file in the run's folder. Another takes over when the lock is free, but only
// if it has seen it held, which proves that the two share the folder and its locks. So the far half of a cut network
// can't: the lock is still held, or it never saw one. The file holds the address of a node that has taken over, and in
// the end the run's exit status.
class Leadership {
 public:
  // Leads if this is the cluster's first node, unless another has taken over. `folder` may be empty.
  Leadership(const Cluster& cluster, const std::filesystem::path& folder);

  bool leads() const { return leads_; }
  bool took_over() const { return took_over_; }
  const std::string& master_addr() const { return master_addr_; }
  // What the leader has exited with, if the run is over.
  std::optional<int> final_status() const { return final_status_; }

  // For a node that doesn't lead. Returns whether any of the above has changed. It can't take over with no
  // `own_address`.
  bool Refresh(const std::string& own_address);
  void End(int status) const;

 private:
  bool TryToLock();
  void Publish(const std::string& text) const;

  const std::filesystem::path path_;
  const std::string first_master_addr_;
  comm::Descriptor claim_;  // Among launchers on one host.
  comm::Descriptor file_;
  bool leads_ = false;
  bool took_over_ = false;
  bool saw_leader_ = false;
  std::string master_addr_;
  std::optional<int> final_status_;
};

}  // namespace lockstep::tools

#endif  // TOOLS_CLI_LAUNCHER_ELASTIC_LEADERSHIP_H_
