#ifndef TRAINERS_SETTINGS_CONFIG_H_
#define TRAINERS_SETTINGS_CONFIG_H_

#include <cstdint>
#include <string>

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

}  // namespace lockstep

#endif  // TRAINERS_SETTINGS_CONFIG_H_
