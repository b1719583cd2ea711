#ifndef EXPERIMENTS_ANALYSIS_LOGS_ROW_INDEX_H_
#define EXPERIMENTS_ANALYSIS_LOGS_ROW_INDEX_H_

#include <compare>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "experiments/analysis/logs/numbers.h"
#include "experiments/analysis/logs/sheet.h"

namespace lockstep::analysis {

// Which run, epoch and rank each row of a sheet is about.
struct RowIndex {
  static constexpr int64_t kNoEpoch = -1;

  struct Place {
    int run = 0;
    int64_t epoch = kNoEpoch;  // As the log counts them. A fraction belongs to the epoch that it is part of.
    int rank = 0;

    auto operator<=>(const Place&) const = default;
  };

  struct RunName {
    std::string variant;  // Empty unless the sheet holds several.
    std::optional<int64_t> seed;
  };

  std::vector<Place> places;  // By row.
  std::vector<RunName> runs;
  int ranks = 1;
};

// Also moves the figures in rows of a test phase to columns of their own, and marks the rows that are about one step.
absl::StatusOr<RowIndex> IndexRows(Sheet& sheet, const NumberReader& numbers);

}  // namespace lockstep::analysis

#endif  // EXPERIMENTS_ANALYSIS_LOGS_ROW_INDEX_H_
