#ifndef COMM_CONTROL_AWAKE_CLOCK_H_
#define COMM_CONTROL_AWAKE_CLOCK_H_

#include <algorithm>
#include <chrono>

#include "comm/membership/timing.h"

namespace lockstep::comm {

// Seconds for which this process was running. A run that is suspended as a whole, by Ctrl-Z or with its laptop, doesn't
// wake up to find everyone silent. Read it at least once a tick.
class AwakeClock {
 public:
  explicit AwakeClock(Timing timing) : longest_step_(4 * timing.tick()) {}

  double Now() {
    const auto now = std::chrono::steady_clock::now();
    seconds_ += std::min(std::chrono::duration<double>(now - last_).count(), longest_step_);
    last_ = now;
    return seconds_;
  }

 private:
  double longest_step_;
  double seconds_ = 0;
  std::chrono::steady_clock::time_point last_ = std::chrono::steady_clock::now();
};

}  // namespace lockstep::comm

#endif  // COMM_CONTROL_AWAKE_CLOCK_H_
