// Time limits, and polling that is quick at first and cheap later.
#ifndef LOCKSTEP_COMM_PLUGINS_KIT_WAITING_H_
#define LOCKSTEP_COMM_PLUGINS_KIT_WAITING_H_

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <thread>

namespace lockstep::plugin {

using Clock = std::chrono::steady_clock;

// Stands for "no limit", yet overflows no clock.
inline constexpr std::chrono::milliseconds kDecade = std::chrono::hours(24 * 3650);

inline Clock::time_point DeadlineIn(int64_t timeout_ms) {
  return Clock::now() + (timeout_ms < 0 ? kDecade : std::min(kDecade, std::chrono::milliseconds(timeout_ms)));
}

// At least 1, since libraries tend to take 0 for "no limit".
inline int64_t MillisecondsUntil(Clock::time_point deadline) {
  return std::max<int64_t>(1, std::chrono::ceil<std::chrono::milliseconds>(deadline - Clock::now()).count());
}

// Calls `done` until it returns true, or returns false at the deadline. It spins at first, and only yields between
// calls for a millisecond. Then it sleeps for a small share of the time waited so far, which bounds both the delay and
// the CPU time it adds.
template <typename Done>
bool Poll(Clock::time_point deadline, Done done) {
  constexpr std::chrono::microseconds kSpinTime(200);
  constexpr std::chrono::milliseconds kEagerTime(1);
  constexpr Clock::duration kLongestSleep = std::chrono::milliseconds(2);
  // A call that takes this long has moved data, and more of it is probably waiting.
  constexpr std::chrono::microseconds kBusyCall(15);
  const Clock::time_point start = Clock::now();
  for (Clock::time_point before = start; !done(); before = Clock::now()) {
    const Clock::time_point now = Clock::now();
    if (now >= deadline) return false;
    if (now - start < kSpinTime) continue;
    if (now - start < kEagerTime || now - before > kBusyCall) {
      std::this_thread::yield();
    } else {
      std::this_thread::sleep_for(std::min((now - start) / 32, kLongestSleep));
    }
  }
  return true;
}

}  // namespace lockstep::plugin

#endif  // LOCKSTEP_COMM_PLUGINS_KIT_WAITING_H_
