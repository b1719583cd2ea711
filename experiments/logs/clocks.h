#ifndef EXPERIMENTS_LOGS_CLOCKS_H_
#define EXPERIMENTS_LOGS_CLOCKS_H_

#include <map>
#include <string>

#include "absl/status/statusor.h"
#include "experiments/logs/tallies.h"

namespace lockstep::analysis {

// The seconds of each epoch, from times of epochs, of steps or since the start. `how` gets a remark on which they are.
absl::StatusOr<std::map<int, double>> SecondsOf(const Sheet& sheet, const Source& source, const Curve& times,
                                                RowRule rule, std::string& how);

}  // namespace lockstep::analysis

#endif  // EXPERIMENTS_LOGS_CLOCKS_H_
