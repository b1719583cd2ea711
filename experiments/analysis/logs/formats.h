#ifndef EXPERIMENTS_ANALYSIS_LOGS_FORMATS_H_
#define EXPERIMENTS_ANALYSIS_LOGS_FORMATS_H_

#include <string_view>

#include "absl/status/status.h"
#include "experiments/analysis/logs/sheet.h"

// Each reader fills an empty sheet. Given text in another format it leaves the sheet unusable, which is no error.
namespace lockstep::analysis {

// JSON objects, one a line among any other lines, or one array of them.
absl::Status ReadJson(std::string_view text, Sheet& sheet);

// A table with commas, semicolons, tabs or bars between its columns.
absl::Status ReadDelimitedTable(std::string_view text, Sheet& sheet);

// A table with spaces between its columns.
absl::Status ReadAlignedTable(std::string_view text, Sheet& sheet);

// Lines such as "[rank0]: Epoch [3/10] loss: 0.41".
absl::Status ReadConsole(std::string_view text, Sheet& sheet);

// The lines that match a regular expression, whose named groups are the columns.
absl::Status ReadByPattern(std::string_view text, std::string_view pattern, Sheet& sheet);

}  // namespace lockstep::analysis

#endif  // EXPERIMENTS_ANALYSIS_LOGS_FORMATS_H_
