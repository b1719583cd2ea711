#ifndef EXPERIMENTS_LOGS_FORMATS_H_
#define EXPERIMENTS_LOGS_FORMATS_H_

#include <string_view>

#include "absl/status/status.h"
#include "experiments/logs/sheet.h"

// Each reader fills an empty sheet from its text. Given another format it leaves it without a loss, which is no error.
namespace lockstep::analysis {

// JSON objects, one a line among any other lines; or one document with lists of objects or of numbers.
absl::Status ReadJson(Sheet& sheet);

// A table with commas, semicolons, tabs or bars between its columns, one of which counts epochs or steps.
absl::Status ReadDelimitedTable(Sheet& sheet);

// The same with spaces between its columns.
absl::Status ReadAlignedTable(Sheet& sheet);

// A delimited table in which no column counts.
absl::Status ReadBareTable(Sheet& sheet);

// Lines such as "[rank0]: Epoch [3/10] loss: 0.41".
absl::Status ReadConsole(Sheet& sheet);

// The lines that match a regular expression, whose named groups are the columns.
absl::Status ReadByPattern(std::string_view pattern, Sheet& sheet);

}  // namespace lockstep::analysis

#endif  // EXPERIMENTS_LOGS_FORMATS_H_
