#ifndef EXPERIMENTS_REPORT_JSON_H_
#define EXPERIMENTS_REPORT_JSON_H_

#include <string>

#include "experiments/analysis/comparison.h"

namespace lockstep::report {

// Rises only when a field changes its meaning or goes. docs/studies.md describes the fields.
inline constexpr int kReportFormatVersion = 1;

std::string ReportJson(const analysis::Comparison& comparison);

}  // namespace lockstep::report

#endif  // EXPERIMENTS_REPORT_JSON_H_
