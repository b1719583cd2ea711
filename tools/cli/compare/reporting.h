#ifndef TOOLS_CLI_COMPARE_REPORTING_H_
#define TOOLS_CLI_COMPARE_REPORTING_H_

#include <filesystem>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "experiments/analysis/run.h"
#include "experiments/analysis/summary.h"
#include "experiments/analysis/verdict.h"
#include "tools/cli/command.h"

// The end that `compare` and `study` share.
namespace lockstep::tools {

struct ReportOptions {
  std::string title;  // Empty makes one of the variants' names.
  analysis::Criteria criteria;
  analysis::Targets targets;
};

std::vector<Flag> ReportFlags();

absl::StatusOr<ReportOptions> ParseReportOptions(const Arguments& arguments);

// Compares the variants, writes the report to `folder`, and prints its gist and all warnings.
absl::Status Report(std::vector<analysis::Variant> variants, const std::vector<std::string>& warnings,
                    const ReportOptions& options, const std::filesystem::path& folder);

}  // namespace lockstep::tools

#endif  // TOOLS_CLI_COMPARE_REPORTING_H_
