#include "comm/membership/stalls.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "absl/strings/str_cat.h"
#include "base/status.h"

namespace lockstep::comm {

void StallWatch::NoteProgress(double now) {
  last_progress_ = now;
  traffic_ = 0;
  next_warning_ = timing_.timeout;
}

absl::Status StallWatch::Check(double now, const std::vector<Activity>& activities,
                               const std::vector<std::string>& hosts, Actions& actions) {
  // A collective that moves fewer bytes a second than this is stuck.
  constexpr double kLeastTraffic = 1000;
  const double stalled = now - last_progress_;
  if (stalled <= timing_.patience()) return absl::OkStatus();
  if (traffic_ >= kLeastTraffic * stalled) {
    if (!std::exchange(said_link_is_slow_, true)) {
      actions.emplace_back(Warn{absl::StrCat("the link is slow: about ", std::round(traffic_ / stalled / 1000),
                                             " kB a second have arrived for ", std::round(stalled),
                                             " s, and the run goes on:", Whereabouts(activities, hosts))});
    }
    NoteProgress(now);
    return absl::OkStatus();
  }
  RETURN_IF_ERROR(CheckNotStuck(activities, hosts, stalled));
  // Ranks are meant to wait in a round, as for a download, so only a wait in a collective gets a warning.
  if (stalled > next_warning_ && std::ranges::any_of(activities, &Activity::InCollective)) {
    actions.emplace_back(Warn{absl::StrCat("some ranks have waited ", std::round(stalled),
                                           " s for others, which are alive:", Whereabouts(activities, hosts))});
    next_warning_ *= 4;
  }
  return absl::OkStatus();
}

}  // namespace lockstep::comm
