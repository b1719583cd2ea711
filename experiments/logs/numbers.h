#ifndef EXPERIMENTS_LOGS_NUMBERS_H_
#define EXPERIMENTS_LOGS_NUMBERS_H_

#include <string_view>

#include "absl/status/statusor.h"
#include "experiments/logs/sheet.h"

namespace lockstep::analysis {

// Reads a sheet's cells as numbers. Whether "1,234" is a little over one or over a thousand is settled by the other
// numbers in the sheet, and is an error where they don't settle it.
class NumberReader {
 public:
  explicit NumberReader(const Sheet& sheet);

  // Also takes what suits the column: "3/10" for an epoch, "91%" or "910/1000" for an accuracy, "1m 30s" or "0:01:30"
  // for a time. Times come back in seconds.
  absl::StatusOr<double> Read(const Column& column, const Cell& cell) const;

 private:
  absl::StatusOr<double> Plain(std::string_view text) const;
  absl::StatusOr<double> Seconds(std::string_view text, double unit) const;
  absl::StatusOr<double> Share(std::string_view text, double unit) const;

  const Sheet& sheet_;
  bool seen_decimal_point_ = false;
  bool seen_decimal_comma_ = false;
};

}  // namespace lockstep::analysis

#endif  // EXPERIMENTS_LOGS_NUMBERS_H_
