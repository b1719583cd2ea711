#ifndef EXPERIMENTS_LOGS_TALLIES_H_
#define EXPERIMENTS_LOGS_TALLIES_H_

#include <map>
#include <optional>
#include <vector>

#include "absl/status/statusor.h"
#include "experiments/logs/numbers.h"
#include "experiments/logs/row_index.h"
#include "experiments/logs/sources.h"

namespace lockstep::analysis {

// The values that one source has for an epoch. Each figure is a mean over ranks.
struct Tally {
  double mean = 0;
  double last = 0;
  double sum = 0;
  int rows = 0;  // Of the rank with the most.
  Row first_row;
  Row last_row;
};

using Curve = std::map<int, Tally>;

struct Tallies {
  std::vector<Curve> curves;  // By run.
  // Above 0, the values within epochs look like running means, and below like steps. It is the logarithm of the odds.
  double settling = 0;
};

absl::StatusOr<Tallies> TallyEpochs(const Sheet& sheet, const NumberReader& numbers, const RowIndex& index,
                                    const Source& source, RowRule rule);

bool HasSeveralRows(const Curve& curve);

// Whether an epoch's loss is its last row and not their mean. An error where it may be either, and they differ.
absl::StatusOr<bool> LossIsLastRow(const Sheet& sheet, const Source& source, const Tallies& tallies, RowRule rule);

}  // namespace lockstep::analysis

#endif  // EXPERIMENTS_LOGS_TALLIES_H_
