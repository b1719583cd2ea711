#ifndef EXPERIMENTS_LOGS_SOURCES_H_
#define EXPERIMENTS_LOGS_SOURCES_H_

#include <optional>

#include "absl/status/statusor.h"
#include "experiments/logs/row_index.h"
#include "experiments/logs/sheet.h"

namespace lockstep::analysis {

// How several rows of one epoch become one. Stating it also allows a log to come back to an earlier epoch.
enum class RowRule { kUnstated, kMean, kLast };

// The cells of one column in the rows of one kind.
struct Source {
  const Column* column;
  RowKind kind;
  Row first_row;
  size_t epochs;
};

// The best source of a figure, if the sheet has any. An error if two are as good, or the best is in doubt.
absl::StatusOr<std::optional<Source>> ChooseSource(const Sheet& sheet, const RowIndex& index, Role role, RowRule rule);

}  // namespace lockstep::analysis

#endif  // EXPERIMENTS_LOGS_SOURCES_H_
