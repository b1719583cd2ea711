#ifndef EXPERIMENTS_REPORT_FILES_H_
#define EXPERIMENTS_REPORT_FILES_H_

#include <filesystem>

#include "absl/status/status.h"
#include "experiments/analysis/comparison.h"

namespace lockstep::report {

inline constexpr char kPageFile[] = "report.html";

// Writes report.html, report.json, report.csv, report_epochs.csv and an SVG of each chart, replacing an earlier report.
absl::Status WriteReport(const analysis::Comparison& comparison, const std::filesystem::path& folder);

// Whether WriteReport writes a file of this name.
bool IsReportFile(const std::filesystem::path& name);

}  // namespace lockstep::report

#endif  // EXPERIMENTS_REPORT_FILES_H_
