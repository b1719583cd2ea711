#ifndef EXPERIMENTS_ANALYSIS_LOGS_CURVES_H_
#define EXPERIMENTS_ANALYSIS_LOGS_CURVES_H_

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "experiments/analysis/logs/sheet.h"
#include "experiments/analysis/run.h"

namespace lockstep::analysis {

// How several rows of one epoch become one. Stating it also allows a log to come back to an earlier epoch.
enum class RowRule { kUnstated, kMean, kLast };

// Turns a usable sheet into runs with one entry an epoch, which lack only their source. A variant has no name unless
// the sheet holds several.
absl::StatusOr<std::vector<Variant>> CurvesOf(Sheet& sheet, RowRule rule);

}  // namespace lockstep::analysis

#endif  // EXPERIMENTS_ANALYSIS_LOGS_CURVES_H_
