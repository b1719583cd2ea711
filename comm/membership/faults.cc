#include "comm/membership/faults.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "base/status.h"

namespace lockstep::comm {
namespace {

constexpr double kHoldDeath = 0.05;
constexpr double kHoldComplaint = 0.25;

}  // namespace

void Faults::Hold(double due) { due_ = std::min(due_.value_or(due), due); }

void Faults::AddComplaint(int rank, const Complaint& complaint, bool is_last, double now) {
  if (complaints_.emplace(rank, complaint).second && complaint.from_library)
    library_errors_.emplace_back(rank, complaint.error);
  Hold(now + (is_last || complaint.agreed ? 0 : complaint.from_library ? kHoldLibraryError : kHoldComplaint));
}

void Faults::AddLoss(int rank, double now) {
  if (lost_.insert(rank).second) Hold(now + kHoldDeath);
}

void Faults::ForgetEchoes() {
  std::erase_if(complaints_, [](const auto& entry) { return entry.second.from_library; });
  library_errors_.clear();
  if (complaints_.empty() && lost_.empty()) due_.reset();
}

bool Faults::only_from_libraries() const {
  return lost_.empty() && !complaints_.empty() && library_errors_.size() == complaints_.size();
}

absl::Status Faults::Cause(const std::vector<Activity>& activities, const std::vector<std::string>& hosts) const {
  std::map<int, absl::Status> own_errors;
  for (const auto& [rank, complaint] : complaints_) {
    if (complaint.agreed) return complaint.error;
    if (!complaint.from_library) own_errors.emplace(rank, complaint.error);
  }
  RETURN_IF_ERROR(FirstError(own_errors, hosts));
  if (!lost_.empty()) return DiedError({lost_.begin(), lost_.end()}, hosts);
  RETURN_IF_ERROR(CheckInStep(activities, hosts));
  if (library_errors_.empty()) return absl::FailedPreconditionError("the ranks were out of step.");
  const absl::Status error = LibraryError(library_errors_, hosts);
  const bool all_alike = error == library_errors_[0].second;
  return {error.code(), absl::StrCat(error.message(), all_alike ? "" : Whereabouts(activities, hosts))};
}

}  // namespace lockstep::comm
