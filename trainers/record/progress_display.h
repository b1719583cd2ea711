#ifndef TRAINERS_RECORD_PROGRESS_DISPLAY_H_
#define TRAINERS_RECORD_PROGRESS_DISPLAY_H_

#include <chrono>
#include <cstdint>
#include <optional>
#include <span>
#include <string>

#include "trainers/checkpoint/checkpoint.h"
#include "trainers/record/record.h"
#include "trainers/settings/config.h"

namespace lockstep::trainers {

// A line on stdout for each epoch, and below them a bar on a terminal, or else a line every half minute. A run whose
// length is given in steps, or whose epochs have no known length, is shown by step.
class ProgressDisplay {
 public:
  ProgressDisplay(const Config& config, int64_t steps_per_epoch);

  void ShowSteps(const Progress& progress, std::span<const StepRecord> steps);
  void ShowEpoch(const EpochRecord& epoch);
  // Wipes the bar.
  void Clear() const;

 private:
  using Clock = std::chrono::steady_clock;

  std::string EpochText(int64_t epoch) const;
  void ShowTests(const Progress& progress, std::span<const StepRecord> steps) const;

  int64_t epochs_, steps_per_epoch_, length_;
  bool ends_by_step_;
  std::optional<int64_t> first_step_;
  bool terminal_;
  Clock::time_point start_ = Clock::now(), shown_ = start_;
};

}  // namespace lockstep::trainers

#endif  // TRAINERS_RECORD_PROGRESS_DISPLAY_H_
