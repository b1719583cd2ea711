#ifndef COMM_MEMBERSHIP_TIMING_H_
#define COMM_MEMBERSHIP_TIMING_H_

#include <algorithm>

namespace lockstep::comm {

// How long the news of a rank that died before all had met waits for those that are still starting.
inline constexpr double kLatecomerSeconds = 5;

// The intervals, in seconds, that follow from a job's time-out.
struct Timing {
  double timeout;

  // Between heartbeats.
  double tick() const { return std::clamp(timeout / 30, 0.01, 0.25); }
  int tick_ms() const { return static_cast<int>(tick() * 1000); }
  // The silence after which a rank is lost. The rest of the time-out is for ending the processes. TCP doubles its
  // pause after each lost packet, so a link that was cut for half of this may be silent for all of it.
  double patience() const { return std::max(0.85 * timeout, timeout - 4); }
};

}  // namespace lockstep::comm

#endif  // COMM_MEMBERSHIP_TIMING_H_
