#ifndef EXPERIMENTS_LOGS_ROW_INDEX_H_
#define EXPERIMENTS_LOGS_ROW_INDEX_H_

#include <compare>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "experiments/logs/numbers.h"
#include "experiments/logs/sheet.h"

namespace lockstep::analysis {

// Which run, epoch and rank each row of a sheet is about.
struct RowIndex {
  static constexpr int kNoEpoch = -1;

  struct Place {
    int run = 0;
    int epoch = kNoEpoch;  // As the log counts them. A fraction belongs to the epoch that it is part of.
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
  bool epochs_are_whole = true;  // Whether the log itself names them, without fractions.
  std::string counting;          // If it doesn't name them, such as "of 500 steps".
};

// Finds the runs and ranks, and leaves the epochs to PlaceInEpochs.
absl::StatusOr<RowIndex> IndexRows(const Sheet& sheet, const NumberReader& numbers);

}  // namespace lockstep::analysis

#endif  // EXPERIMENTS_LOGS_ROW_INDEX_H_
