#ifndef COMM_MEMBERSHIP_STALLS_H_
#define COMM_MEMBERSHIP_STALLS_H_

#include <string>
#include <vector>

#include "absl/status/status.h"
#include "comm/membership/action.h"
#include "comm/membership/diagnosis.h"
#include "comm/membership/timing.h"

namespace lockstep::comm {

// Tells a job that is stuck from one that is only slow, while all its ranks are alive. Times are in seconds.
class StallWatch {
 public:
  explicit StallWatch(Timing timing) : timing_(timing) {}

  void NoteProgress(double now);
  // The plugins have received this much.
  void NoteTraffic(double bytes) { traffic_ += bytes; }
  // Fails if no rank is left that could end the others' wait. It may add a warning to `actions`.
  absl::Status Check(double now, const std::vector<Activity>& activities, const std::vector<std::string>& hosts,
                     Actions& actions);

 private:
  const Timing timing_;
  double last_progress_ = 0;
  double traffic_ = 0;                     // Since then.
  double next_warning_ = timing_.timeout;  // Counted from then.
  bool said_link_is_slow_ = false;
};

}  // namespace lockstep::comm

#endif  // COMM_MEMBERSHIP_STALLS_H_
