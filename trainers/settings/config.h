#ifndef TRAINERS_SETTINGS_CONFIG_H_
#define TRAINERS_SETTINGS_CONFIG_H_

#include <algorithm>
#include <cstdint>
#include <string>

#include "lockstep/defaults.h"

namespace lockstep {

// The settings of a run: a field for each row of table.inc, named after its key.
struct Config {
#define GROUP(name)
#define SETTING(type, key, initial, ...) type key = initial;
#include "trainers/settings/table.inc"
#undef SETTING
#undef GROUP

  bool operator==(const Config&) const = default;
};

// Stands for a number of steps that is not known ahead, such as those of an epoch over a stream.
inline constexpr int64_t kUnknownSteps = int64_t{1} << 52;

inline int64_t LengthInSteps(const Config& config, int64_t steps_per_epoch) {
  const double whole = std::min<double>(kUnknownSteps, static_cast<double>(config.epochs) * steps_per_epoch);
  return config.max_steps > 0 ? std::min<int64_t>(config.max_steps, whole) : whole;
}

}  // namespace lockstep

#endif  // TRAINERS_SETTINGS_CONFIG_H_
