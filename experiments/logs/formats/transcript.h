#ifndef EXPERIMENTS_LOGS_FORMATS_TRANSCRIPT_H_
#define EXPERIMENTS_LOGS_FORMATS_TRANSCRIPT_H_

#include <cstdint>
#include <deque>
#include <optional>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "experiments/logs/formats/statement.h"
#include "experiments/logs/sheet.h"

// Console output, with what each figure is about as far as the lines above it tell: training or a test; a step, a
// running mean or a whole epoch.
namespace lockstep::analysis {

struct Value {
  Column* column;
  std::string_view text;
  RowKind kind;

  Role role() const { return column->meaning.role; }
};

// A statement that has figures.
struct Entry {
  Row row;
  std::string_view rank;
  std::string_view epoch;  // Its own, or the last that was named. Empty before the first.
  bool names_epoch = false;
  size_t epochs_before = 0;     // How many of the transcript's `epochs` have begun.
  std::optional<int64_t> step;  // Of training: its own, or the last that was named.
  std::optional<Counter> counter;
  bool is_bar = false;
  bool is_unstated_test = false;  // A second loop in the epoch, which doesn't say what it is.
  size_t wording = 0;
  std::vector<Value> values;

  bool Has(Role role) const;
  bool HasTestFigure() const;
};

struct Transcript {
  std::deque<Entry> entries;
  std::vector<std::string_view> epochs;   // One for each time that the epoch changes.
  bool first_epoch_is_summed_up = false;  // Whether the line that first names an epoch also has its loss.
};

// Adds the columns to `sheet`, and no cells.
absl::StatusOr<Transcript> Transcribe(Sheet& sheet);

// The whole epoch that a text such as "003", "3/10" or "2.4" means.
int64_t EpochNumber(std::string_view text);

// Keeps the first doubt of each kind.
void AddDoubt(const Value& value, const Row& row, std::string_view message, Doubt::Flag flag);

}  // namespace lockstep::analysis

#endif  // EXPERIMENTS_LOGS_FORMATS_TRANSCRIPT_H_
