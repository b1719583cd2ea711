#ifndef TRAINERS_RECORD_PROGRESS_DISPLAY_H_
#define TRAINERS_RECORD_PROGRESS_DISPLAY_H_

#include <chrono>
#include <cstdint>

#include "trainers/checkpoint/checkpoint.h"
#include "trainers/record/record.h"

namespace lockstep::trainers {

// A line on stdout for each epoch, and below them a bar on a terminal, or else a line every half minute.
class ProgressDisplay {
 public:
  ProgressDisplay(int64_t epochs, int64_t steps_per_epoch, int64_t steps_done);

  void ShowSteps(const Progress& progress);
  void ShowEpoch(const EpochRecord& epoch);
  // Wipes the bar.
  void Clear() const;

 private:
  using Clock = std::chrono::steady_clock;

  int64_t epochs_, steps_per_epoch_, first_step_;
  bool terminal_;
  Clock::time_point start_ = Clock::now(), shown_ = start_;
};

}  // namespace lockstep::trainers

#endif  // TRAINERS_RECORD_PROGRESS_DISPLAY_H_
