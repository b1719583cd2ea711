#ifndef EXPERIMENTS_LOGS_FORMATS_STATEMENT_H_
#define EXPERIMENTS_LOGS_FORMATS_STATEMENT_H_

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "experiments/logs/sheet.h"

// What a line of console output says by itself, without the lines around it. In
//
//   [1,0]<stdout>:Epoch [3/10] [200/469] loss: 0.38 (0.41) | val loss 0.44, acc 91%
//
// the prefix is the rank, "Epoch" names 3/10, the unnamed 200/469 counts steps, "loss" names 0.38, whose running mean
// is 0.41, and the lone word "val" makes all that follows it a test's.
namespace lockstep::analysis {

struct Counter {
  int64_t position = 0;
  int64_t total = 0;  // 0 if the line doesn't give it.

  // Loops count from 0 or from 1.
  bool nearly_done() const { return total > 0 && position + 1 >= total; }
  bool done() const { return total > 0 && position >= total; }
};

struct Figure {
  std::string name;        // Empty for a bare duration, as in "(90s)".
  Role role;               // As the name alone says.
  Phase phase;             // As the name or an earlier word of the line says.
  std::string phase_word;  // That earlier word, if the name has none.
  std::string_view value;
  std::string_view running_mean;
};

enum class Bar { kNone, kTqdm, kKeras };

// The views are of the log's text.
struct Statement {
  Row row;
  std::string_view rank;
  std::string_view epoch;
  bool epoch_is_unnamed = false;  // As in "[1, 200] loss: 2.2".
  std::optional<Counter> step;
  Bar bar = Bar::kNone;
  std::vector<Figure> figures;
  std::string phase_word;   // The last on the line, such as "val".
  bool is_heading = false;  // Such as "Test results:": it has a phase word, and no result of its own.
  bool is_aside = false;    // Such as "best epoch 7, loss 0.3".
  size_t wording = 0;       // A hash of the words before the first figure.
};

// A line has several where text lands behind a progress bar, or the lines of two ranks run together.
std::vector<Statement> StatementsOf(std::string_view line, int number, Sheet& sheet);

}  // namespace lockstep::analysis

#endif  // EXPERIMENTS_LOGS_FORMATS_STATEMENT_H_
