#ifndef EXPERIMENTS_LOGS_RESHAPE_H_
#define EXPERIMENTS_LOGS_RESHAPE_H_

#include "experiments/logs/sheet.h"

// Rearranges a sheet of any format so that each column holds one figure of one phase.
namespace lockstep::analysis {

// Where each row has a figure's name and its value, as MLflow and TensorBoard keep them, gives each name a column.
void SpreadNamedValues(Sheet& sheet);

// Moves the figures in rows of a test phase to columns of their own, drops those from after training, and drops each
// accuracy that isn't known to be a test's.
void SeparatePhases(Sheet& sheet);

}  // namespace lockstep::analysis

#endif  // EXPERIMENTS_LOGS_RESHAPE_H_
