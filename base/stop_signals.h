#ifndef BASE_STOP_SIGNALS_H_
#define BASE_STOP_SIGNALS_H_

#include <csignal>
#include <map>
#include <span>

namespace lockstep {

// Those on which a run writes a checkpoint and exits. Schedulers warn of a time limit with the last two.
inline constexpr int kStopSignals[] = {SIGINT, SIGTERM, SIGUSR1, SIGUSR2};

// Notes `signals` while it exists, and then gives them their handlers back. One at a time.
class StopSignals {
 public:
  explicit StopSignals(std::span<const int> signals = kStopSignals);
  StopSignals(const StopSignals&) = delete;
  ~StopSignals();

  // The last signal that came to the newest of these, or 0.
  static int Received();

 private:
  std::map<int, struct sigaction> previous_;
};

}  // namespace lockstep

#endif  // BASE_STOP_SIGNALS_H_
