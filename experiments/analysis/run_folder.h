#ifndef EXPERIMENTS_ANALYSIS_RUN_FOLDER_H_
#define EXPERIMENTS_ANALYSIS_RUN_FOLDER_H_

#include "absl/status/statusor.h"
#include "experiments/analysis/run.h"
#include "experiments/run/run_record.h"

namespace lockstep::analysis {

// `record` must have at least one epoch.
absl::StatusOr<Run> FromRunFolder(const experiments::RunRecord& record);

}  // namespace lockstep::analysis

#endif  // EXPERIMENTS_ANALYSIS_RUN_FOLDER_H_
