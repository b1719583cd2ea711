#ifndef EXPERIMENTS_ANALYSIS_LOGS_SHEET_H_
#define EXPERIMENTS_ANALYSIS_LOGS_SHEET_H_

#include <deque>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "base/status.h"
#include "experiments/analysis/logs/vocabulary.h"

namespace lockstep::analysis {

// In rising order of trust: a line that sums an epoch up is a better source than one about a step or a progress bar.
enum class RowKind { kProgressBar, kStep, kEpoch };

struct Row {
  int line;
  RowKind kind = RowKind::kEpoch;
};

struct Cell {
  int row;
  std::string text;
};

struct Column {
  std::string name;
  Meaning meaning;
  std::vector<Cell> cells;  // In the order of their rows. Empty cells are left out.
};

// A log of any format as rows and named columns, still as text. Only columns that mean something are kept.
class Sheet {
 public:
  Sheet(std::string file, const Vocabulary& vocabulary) : file_(std::move(file)), vocabulary_(&vocabulary) {}
  Sheet(const Sheet&) = delete;
  Sheet& operator=(const Sheet&) = delete;

  // Both return null for a name that means nothing. Columns never move.
  Column* AddColumn(std::string_view name);
  Column* FindOrAddColumn(std::string_view name);

  // Adds to the last row. Ignores a null `column`, and text such as "" or "n/a".
  void AddCell(Column* column, std::string_view text);

  // Whether it has values for both an epoch and a loss.
  bool IsUsable() const;

  template <typename... Pieces>
  absl::Status ErrorAt(int line, const Pieces&... pieces) const {
    return Invalid(file_, ":", line, ": ", pieces...);
  }

  template <typename... Pieces>
  void WarnAt(int line, const Pieces&... pieces) {
    warnings.push_back(absl::StrCat(file_, ":", line, ": ", pieces...));
  }

  const Vocabulary& vocabulary() const { return *vocabulary_; }

  std::string format;  // Such as "CSV".
  bool comma_is_likely_decimal = false;
  std::vector<Row> rows;
  std::deque<Column> columns;
  std::vector<std::string> warnings;

 private:
  std::string file_;
  const Vocabulary* vocabulary_;
  std::map<std::string, Column*, std::less<>> by_name_;
};

// Goes through lines that end in LF, CRLF or, as progress bars do, a bare CR. They are numbered as an editor would.
class Lines {
 public:
  explicit Lines(std::string_view text) : rest_(text), only_cr_(text.find('\n') == std::string_view::npos) {}

  bool Next();
  std::string_view text() const { return line_; }
  int number() const { return number_; }
  // Whether the file ends within this line.
  bool unfinished() const { return unfinished_; }

 private:
  std::string_view rest_;
  std::string_view line_;
  bool only_cr_;
  bool unfinished_ = false;
  int number_ = 0;
  int next_number_ = 1;
};

}  // namespace lockstep::analysis

#endif  // EXPERIMENTS_ANALYSIS_LOGS_SHEET_H_
