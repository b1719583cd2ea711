#ifndef EXPERIMENTS_LOGS_CURVES_H_
#define EXPERIMENTS_LOGS_CURVES_H_

#include <cstdint>
#include <vector>

#include "absl/status/statusor.h"
#include "experiments/analysis/run.h"
#include "experiments/logs/sheet.h"
#include "experiments/logs/sources.h"

namespace lockstep::analysis {

// Turns a sheet that has a loss into runs with one entry an epoch, which lack only their source. A variant has no name
// unless the sheet holds several.
absl::StatusOr<std::vector<Variant>> CurvesOf(Sheet& sheet, RowRule rule, int64_t steps_per_epoch = 0);

}  // namespace lockstep::analysis

#endif  // EXPERIMENTS_LOGS_CURVES_H_
