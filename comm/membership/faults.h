#ifndef COMM_MEMBERSHIP_FAULTS_H_
#define COMM_MEMBERSHIP_FAULTS_H_

#include <map>
#include <optional>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "comm/membership/diagnosis.h"
#include "comm/membership/protocol.h"

namespace lockstep::comm {

// The signs that a job has failed. Ranks often fail together and for one reason, so the first sign waits a little for
// others, and the likeliest cause among them becomes the verdict. Times are in seconds.
class Faults {
 public:
  // A library's error is often only the echo of a peer's death, so it waits longest.
  static constexpr double kHoldLibraryError = 1;

  // `is_last` means that no other rank's complaint can follow.
  void AddComplaint(int rank, const Complaint& complaint, bool is_last, double now);
  // A rank that the job can't do without.
  void AddLoss(int rank, double now);
  // The ranks can be seen never to meet again.
  void AddDisorder(double due) { Hold(due); }
  // Takes back the libraries' errors, once a rank has turned out to be lost that the job can do without.
  void ForgetEchoes();

  bool pending() const { return due_.has_value(); }
  bool IsDue(double now) const { return due_ && now >= *due_; }
  bool only_from_libraries() const;
  const std::set<int>& lost() const { return lost_; }
  const std::map<int, Complaint>& complaints() const { return complaints_; }

  // A rank's own error comes first, then a death, a rank out of step, and last a library's error.
  absl::Status Cause(const std::vector<Activity>& activities, const std::vector<std::string>& hosts) const;

 private:
  void Hold(double due);

  std::map<int, Complaint> complaints_;
  std::vector<std::pair<int, absl::Status>> library_errors_;  // Among those, in the order they came.
  std::set<int> lost_;
  std::optional<double> due_;
};

}  // namespace lockstep::comm

#endif  // COMM_MEMBERSHIP_FAULTS_H_
