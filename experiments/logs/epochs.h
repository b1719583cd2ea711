#ifndef EXPERIMENTS_LOGS_EPOCHS_H_
#define EXPERIMENTS_LOGS_EPOCHS_H_

#include <cstdint>

#include "absl/status/status.h"
#include "experiments/logs/numbers.h"
#include "experiments/logs/row_index.h"
#include "experiments/logs/sheet.h"

namespace lockstep::analysis {

// Gives each row its epoch: the one it names, or else by its step, or else by its place among the rows. Also marks the
// rows that are about one step. `steps_per_epoch` is 0 if the user has not said it.
absl::Status PlaceInEpochs(Sheet& sheet, const NumberReader& numbers, int64_t steps_per_epoch, RowIndex& index);

}  // namespace lockstep::analysis

#endif  // EXPERIMENTS_LOGS_EPOCHS_H_
