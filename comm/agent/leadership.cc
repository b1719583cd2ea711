#include "comm/agent/leadership.h"

#include <algorithm>
#include <thread>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "base/sha256.h"
#include "base/text.h"
#include "comm/wire/network.h"

namespace lockstep::comm {
namespace {

std::string JobOf(const LaunchPlan& plan) {
  const std::vector<std::string>& marks = plan.job_options.marks;
  return marks.empty() ? "" : Sha256Of(absl::StrJoin(marks, "\n"));
}

}  // namespace

Leadership::Leadership(const LaunchPlan& plan)
    : plan_(plan),
      folder_(plan.folder && plan.cluster.elastic && plan.cluster.nnodes > 1 ? plan.folder->leases : ""),
      job_(JobOf(plan)),
      // Well within the time for which the other nodes look for a rank 0.
      duration_(std::clamp(plan.job_options.timeout.count() / 4, 1.0, 10.0)),
      master_addr_(plan.cluster.master_addr) {
  const Cluster& cluster = plan.cluster;
  leads_ = cluster.nnodes == 1 || (cluster.numbered && cluster.node_rank == 0);
  if (!leads_ && !cluster.numbered && IsThisHost(cluster.master_addr)) {
    claim_ =
        ListenLocal(absl::StrCat("leader at ", cluster.master_addr, ":", cluster.master_port)).value_or(Descriptor());
    leads_ = claim_.valid();
  }
  if (folder_.empty()) return;
  seen_ = ReadNewestLease(folder_);
  if (seen_.held) AwaitChange();
  if (leads_) leads_ = !IsRenewed() && TakeLease("");
  if (leads_) return;
  if (seen_.final_status == 0 && cluster.min_nodes) {
    // Only the same settings show that no leader is about to take the run further.
    if (job_.empty()) AwaitChange();
    if (seen_.job == job_) final_status_ = seen_.final_status;
  }
  Refresh("");
}

bool Leadership::Look() {
  const LeaseState before = std::exchange(seen_, ReadNewestLease(folder_));
  if (before == seen_) return false;
  changed_ = Clock::now();
  return saw_leader_ = true;
}

void Leadership::AwaitChange() {
  while (!Look() && Clock::now() - changed_ < duration_) std::this_thread::sleep_for(std::chrono::milliseconds(20));
}

void Leadership::AwaitRenewal() {
  if (leads_ || folder_.empty()) return;
  Look();
  if (seen_.held) AwaitChange();
}

bool Leadership::TakeLease(const std::string& address) {
  absl::StatusOr<std::unique_ptr<Lease>> lease =
      Lease::Take(folder_, {.generation = seen_.generation + 1, .address = address, .job = job_});
  // A first node that can't write there leads all the same, and its run says what is wrong with the folder.
  if (!lease.ok()) return address.empty() && !absl::IsAlreadyExists(lease.status());
  lease_ = *std::move(lease);
  const absl::Status ousted = seen_.held ? plan_.folder->oust_writer() : absl::OkStatus();
  if (!ousted.ok()) PrintWarning(ousted.message());
  return true;
}

void Leadership::End(int status) {
  if (lease_) lease_->set_final_status(status);
}

bool Leadership::Refresh(const std::string& own_address) {
  if (folder_.empty() || (leads_ && !lease_)) return false;
  Look();
  const bool ousted = leads_ && seen_.generation > lease_->generation();
  if (leads_ && !ousted) return false;
  leads_ = took_over_ = false;
  lease_.reset();
  if (!saw_leader_) return false;
  if (seen_.final_status) return (final_status_ = seen_.final_status).has_value();
  if (IsRenewed()) {
    const std::string address = seen_.address.empty() ? plan_.cluster.master_addr : seen_.address;
    return std::exchange(master_addr_, address) != address || ousted;
  }
  if (own_address.empty() || !TakeLease(own_address)) return ousted;
  master_addr_ = own_address;
  return leads_ = took_over_ = true;
}

}  // namespace lockstep::comm
