#ifndef EXPERIMENTS_LOGS_SHEET_H_
#define EXPERIMENTS_LOGS_SHEET_H_

#include <cstdint>
#include <deque>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "base/status.h"
#include "experiments/logs/vocabulary.h"

namespace lockstep::analysis {

// What a row's figures are taken over, in rising order of trust.
enum class RowKind : uint8_t {
  kTestBatch,    // Part of a test.
  kProgressBar,  // Whatever a bar shows: it doesn't say.
  kStep,
  kRunningMean,  // The epoch so far, so the last one counts.
  kEpoch,
};

struct Row {
  int line = 0;
  uint32_t offset = 0;  // With `length`, the start of its text in the log.
  uint16_t length = 0;
  RowKind kind = RowKind::kEpoch;
};

struct Cell {
  int row;
  std::string_view text;  // Lasts until its column changes.
};

// A column's cells in the order of their rows, packed into one string, as a log may have tens of millions.
class Cells {
 public:
  class Iterator {
   public:
    explicit Iterator(const char* at) : at_(at) {}
    Cell operator*() const;
    Iterator& operator++();
    bool operator==(const Iterator&) const = default;

   private:
    const char* at_;
  };

  void Add(int row, std::string_view text);

  Iterator begin() const { return Iterator(bytes_.data()); }
  Iterator end() const { return Iterator(bytes_.data() + bytes_.size()); }
  Cell front() const { return *begin(); }
  size_t size() const { return size_; }
  bool empty() const { return size_ == 0; }

 private:
  std::string bytes_;  // Each cell's row, text and a NUL.
  size_t size_ = 0;
};

// A second reading of a column, which matters only if the column is then chosen.
struct Doubt {
  enum class Flag { kPattern, kColumn, kRows };

  std::optional<RowKind> kind;  // Of the cells in doubt, if not all are.
  Row row;
  std::string message;
  Flag settled_by = Flag::kPattern;
};

struct Column {
  std::string name;
  Meaning meaning;
  Cells cells;  // Empty cells are left out.
  std::vector<Doubt> doubts;
};

// How a log says where in training a loss belongs, in rising order of use.
enum class Axis { kNoLoss, kRows, kSteps, kEpochs };

// A log of any format as rows and named columns, still as text. Only columns that mean something are kept.
class Sheet {
 public:
  // `text` is under 4 GiB. It and `vocabulary` outlive the sheet.
  Sheet(std::string file, std::string_view text, const Vocabulary& vocabulary)
      : file_(std::move(file)), text_(text), vocabulary_(&vocabulary) {}
  Sheet(const Sheet&) = delete;
  Sheet& operator=(const Sheet&) = delete;

  std::string_view text() const { return text_; }

  // As the vocabulary says, but quicker the second time.
  std::optional<Meaning> MeaningOf(std::string_view name);

  // Both return null for a name that means nothing. Columns never move.
  Column* AddColumn(std::string_view name);
  Column* FindOrAddColumn(std::string_view name);

  // `span` is a part of the text.
  Row RowAt(int line, std::string_view span) const;
  void AddRow(int line, std::string_view span) { rows.push_back(RowAt(line, span)); }

  // Adds to the last row. Ignores a null `column`, and text such as "" or "n/a".
  void AddCell(Column* column, std::string_view text);

  // The first of the best fit that has cells, or null.
  const Column* BestColumn(Role role) const;

  Axis axis() const;

  // The start of the row's text, on one line.
  std::string Quote(const Row& row) const;

  // The file, the line and the message, with the row quoted below its first line.
  template <typename... Pieces>
  absl::Status ErrorAt(const Row& row, const Pieces&... pieces) const {
    return Invalid(Located(row, absl::StrCat(pieces...), true));
  }

  template <typename... Pieces>
  void WarnAt(const Row& row, const Pieces&... pieces) {
    warnings.push_back(Located(row, absl::StrCat(pieces...), false));
  }

  std::string format;  // Such as "CSV".
  bool comma_is_likely_decimal = false;
  bool rows_know_their_kind = false;  // Else a row is about a step if it names one.
  bool one_figure_a_row = false;
  std::deque<Row> rows;
  std::deque<Column> columns;
  std::vector<std::string> warnings;

 private:
  std::string Located(const Row& row, std::string message, bool quoted) const;

  std::string file_;
  std::string_view text_;
  const Vocabulary* vocabulary_;
  std::map<std::string, std::optional<Meaning>, std::less<>> meanings_;
  std::map<std::string, Column*, std::less<>> by_name_;
};

bool StartsLikeANumber(std::string_view text);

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

#endif  // EXPERIMENTS_LOGS_SHEET_H_
