// Console output is read as numbers with words before them. In
//
//   [1,0]<stdout>:Epoch [3/10] [200/469] avg loss: 0.41 | val loss 0.44, acc 91%
//
// the prefix is the rank, "Epoch" names 3/10, the unnamed 200/469 makes it a line about one step, "avg loss" names
// 0.41, and the lone word "val" makes all that follows it a test figure.

#include <algorithm>
#include <span>
#include <string>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "experiments/analysis/logs/formats.h"

namespace lockstep::analysis {
namespace {

constexpr size_t kNone = std::string_view::npos;

bool IsOneOf(std::string_view word, std::initializer_list<std::string_view> choices) {
  return std::ranges::find(choices, word) != choices.end();
}

bool IsDigitAt(std::string_view text, size_t at) { return at < text.size() && absl::ascii_isdigit(text[at]); }
bool IsLetterAt(std::string_view text, size_t at) { return at < text.size() && absl::ascii_isalpha(text[at]); }
bool NamesARank(std::string_view word) { return IsOneOf(word, {"rank", "default", "gpu", "worker", "process"}); }

// A word may be "train/loss", "acc@1" or a whole path, but "rank0" is a word and a number.
size_t WordLength(std::string_view text) {
  size_t end = 0;
  while (IsLetterAt(text, end)) ++end;
  if (const std::string_view head = text.substr(0, end);
      IsDigitAt(text, end) && (NamesARank(head) || head == "epoch")) {
    return end;
  }
  while (IsLetterAt(text, end) || IsDigitAt(text, end) ||
         (end < text.size() && std::string_view("_/@.-").find(text[end]) != kNone &&
          (IsLetterAt(text, end + 1) || (text[end] == '@' && IsDigitAt(text, end + 1))))) {
    ++end;
  }
  return end;
}

// The length of a unit of time at the start of `text`. There is none in "4ms/step", nor in "0.41 seconds 3".
size_t UnitLength(std::string_view text) {
  const size_t start = text.starts_with(' ') ? 1 : 0;
  const size_t end = std::min(text.find_first_not_of("abcdefghijklmnopqrstuvwxyz", start), text.size());
  const bool goes_on = end < text.size() && std::string_view("/:=_").find(text[end]) != kNone;
  const std::optional<double> unit = SecondsInUnit(text.substr(start, end - start));
  const bool names_next_number =
      start == 1 && unit == 1 && text.substr(end).starts_with(' ') && IsDigitAt(text, end + 1);
  return unit && !goes_on && !names_next_number ? end : 0;
}

// Takes in all of "-1.5e-3", "3/10", "0:01:30", "91%" and "1m 30s". Zero if no number starts here.
size_t NumberLength(std::string_view text) {
  size_t end = text.starts_with('-') ? 1 : 0;
  if (text.substr(end).starts_with('.')) ++end;
  if (!IsDigitAt(text, end)) return 0;
  while (end < text.size()) {
    const std::string_view rest = text.substr(end);
    const bool mark =
        std::string_view("./:e").find(rest[0]) != kNone || (rest[0] == ',' && text.substr(0, end).find('.') == kNone);
    if (IsDigitAt(rest, 0) || (mark && IsDigitAt(rest, 1))) {
      ++end;
    } else if ((rest.starts_with("e-") || rest.starts_with("e+")) && IsDigitAt(rest, 2)) {
      end += 2;
    } else if (const size_t unit = UnitLength(rest)) {
      end += unit;
      const bool in_seconds = rest[unit - 1] == 's' && rest.substr(0, unit).find_first_of("nr") == kNone;
      if (in_seconds || !text.substr(end).starts_with(' ') || !IsDigitAt(text, end + 1)) break;
      ++end;
    } else {
      return end + (rest.starts_with('%') ? 1 : rest.starts_with(" %") ? 2 : 0);
    }
  }
  return end;
}

// Removes what mpirun, horovodrun or srun put before a rank's line, and returns it.
std::string_view TakeLauncherPrefix(std::string_view& line) {
  size_t end = line.substr(0, 80).find("<std");
  const size_t bracket = line.substr(0, end).rfind('[');
  std::string_view prefix = end == kNone || bracket == kNone ? "" : line.substr(bracket, end - bracket);
  if (prefix.empty()) {
    end = line.find_first_not_of(" 0123456789");
    if (end == kNone || end == 0 || !line.substr(end).starts_with(": ")) return "";
    prefix = line.substr(0, end);
  }
  line.remove_prefix(std::min(line.find(':', end), line.size() - 1) + 1);
  return prefix;
}

class ConsoleReader {
 public:
  explicit ConsoleReader(Sheet& sheet)
      : sheet_(sheet), epoch_column_(sheet.FindOrAddColumn("epoch")), rank_column_(sheet.FindOrAddColumn("rank")) {}

  absl::Status ReadLine(std::string_view text, int number) {
    lower_.assign(text);
    absl::AsciiStrToLower(&lower_);
    std::string_view rest = lower_;
    const std::string_view prefix = TakeLauncherPrefix(rest);
    while (!rest.empty()) {
      // What is printed while tqdm runs lands right behind its bar.
      const size_t bar = rest.find("%|");
      const size_t end = std::min(bar == kNone ? kNone : rest.find(']', bar), rest.size() - 1) + 1;
      statement_ = {.rank = prefix};
      if (bar != kNone || IsKerasBar(rest)) statement_.kind = RowKind::kProgressBar;
      rest.remove_prefix(Scan(rest.substr(0, end)));
      RETURN_IF_ERROR(AddRow(number));
    }
    return absl::OkStatus();
  }

  // A loss on a line without an epoch counts only in logs that put their epochs on lines of their own.
  absl::Status Finish() {
    if (!has_epoch_and_loss_) {
      if (first_loss_without_epoch_ == 0 || epochs_.empty()) return absl::OkStatus();
      return sheet_.ErrorAt(first_loss_without_epoch_,
                            "this loss comes before any line that names an epoch, so its epoch is unclear.\n"
                            "Print the epoch and the loss on one line, or remove this one.");
    }
    for (Column& column : sheet_.columns) {
      if (column.meaning.role != Role::kLoss && column.meaning.role != Role::kTime) continue;
      std::erase_if(column.cells, [&](const Cell& cell) { return !row_names_epoch_[cell.row]; });
    }
    return absl::OkStatus();
  }

 private:
  // What one line says, or one part of a line.
  struct Statement {
    std::string_view rank;
    std::string_view epoch;
    RowKind kind = RowKind::kEpoch;
    bool about_test = false;
    bool aside = false;  // Such as "best epoch 7, loss 0.3".
  };

  static bool IsKerasBar(std::string_view text) {
    return std::ranges::any_of(std::initializer_list<std::string_view>{"[==", "[=>", "[>.", "[..", "━"},
                               [&](std::string_view bar) { return absl::StrContains(text, bar); });
  }

  // Returns how much it has read: all, or up to a second epoch, where the lines of two ranks ran together.
  size_t Scan(std::string_view text) {
    words_.clear();
    values_.clear();
    for (size_t at = 0; at < text.size();) {
      const std::string_view rest = text.substr(at);
      size_t length = 1;
      if (IsLetterAt(rest, 0)) {
        length = WordLength(rest);
        const std::string_view word = rest.substr(0, length);
        if (word == "epoch" && !statement_.epoch.empty() && HasLoss() && !rest.substr(length).starts_with(" t"))
          return at;
        IsOneOf(word, {"nan", "inf"}) ? TakeNumber(word) : TakeWord(word);
      } else if (const size_t number = NumberLength(rest)) {
        length = number;
        TakeNumber(rest.substr(0, length));
      } else if (std::string_view(",;|").find(rest[0]) != kNone) {
        words_.clear();
      }
      at += length;
    }
    return text.size();
  }

  void TakeWord(std::string_view word) {
    if (IsTestWord(word) || IsTrainingWord(word)) statement_.about_test = IsTestWord(word);
    statement_.aside |= values_.empty() && IsOneOf(word, {"best", "saving", "saved", "loading", "loaded", "resuming",
                                                          "resumed", "restored", "improved", "stopping"});
    if (!IsOneOf(word, {"tensor", "np.float32", "np.float64", "is", "was"})) words_.push_back(word);
  }

  void TakeNumber(std::string_view number) {
    const std::string_view last = words_.empty() ? "" : words_.back();
    Column* column = ColumnOfWords();
    if (column == nullptr && number.ends_with('s') && IsOneOf(last, {"", "in", "took"}) && !statement_.about_test) {
      column = sheet_.FindOrAddColumn("seconds");
    }
    const std::optional<Role> role = column == nullptr ? std::nullopt : std::optional(column->meaning.role);
    if (role == Role::kRank || (NamesARank(last) && statement_.epoch.empty())) {
      if (statement_.rank.empty()) statement_.rank = number;
    } else if (role == Role::kEpoch) {
      if (statement_.epoch.empty() && column->meaning.fit != Meaning::kDoubtful) statement_.epoch = number;
    } else if (role == Role::kStep || (last.empty() && !statement_.epoch.empty() && absl::StrContains(number, '/'))) {
      statement_.kind = std::min(statement_.kind, RowKind::kStep);
    } else if (role && role != Role::kVariant && role != Role::kPhase) {
      values_.emplace_back(column, number);
    }
    words_.clear();
  }

  // The last word that isn't a unit or a remark such as "(avg)", with the words around it that qualify it.
  Column* ColumnOfWords() {
    if (words_.empty()) return nullptr;
    const std::string_view last = words_.back();
    const bool per = words_.size() > 1 && words_[words_.size() - 2] == "per";
    if (!per && IsOneOf(last, {"epoch", "step", "batch", "iter"})) return sheet_.FindOrAddColumn(last);
    size_t first = words_.size() - 1;
    while (first > 0 && (IsNeutralWord(words_[first]) || SecondsInUnit(words_[first]))) --first;
    while (first > 0 && IsNeutralWord(words_[first - 1])) --first;
    const bool qualified = last.starts_with("train") || last.starts_with("val") || last.starts_with("test");
    name_ = statement_.about_test && !qualified              ? "test"
            : first > 0 && IsTrainingWord(words_[first - 1]) ? "train"
                                                             : "";
    if (first > 0 && name_ == "test" && IsTestWord(words_[first - 1])) name_ = words_[first - 1];
    for (const std::string_view word : std::span(words_).subspan(first)) {
      name_.append(name_.empty() ? "" : " ").append(word);
    }
    return sheet_.FindOrAddColumn(name_);
  }

  bool HasLoss() const {
    return std::ranges::any_of(values_, [](const auto& value) { return value.first->meaning.role == Role::kLoss; });
  }

  absl::Status AddRow(int line) {
    if (statement_.aside) return absl::OkStatus();
    const bool names_epoch = !statement_.epoch.empty();
    if (names_epoch) epochs_[std::string(statement_.rank)] = latest_epoch_ = statement_.epoch;
    if (values_.empty()) return absl::OkStatus();
    if (latest_epoch_.empty()) {
      if (HasLoss() && first_loss_without_epoch_ == 0) first_loss_without_epoch_ = line;
      return absl::OkStatus();
    }
    has_epoch_and_loss_ |= names_epoch && HasLoss() && statement_.kind != RowKind::kProgressBar;
    sheet_.rows.push_back({line, statement_.kind});
    row_names_epoch_.push_back(names_epoch);
    const auto own_epoch = epochs_.find(statement_.rank);
    sheet_.AddCell(epoch_column_, own_epoch != epochs_.end() ? own_epoch->second : latest_epoch_);
    sheet_.AddCell(rank_column_, statement_.rank);
    for (const auto& [column, number] : values_) {
      if (column->cells.empty() || column->cells.back().row + 1 != std::ssize(sheet_.rows)) {
        sheet_.AddCell(column, number);
      } else if (column->meaning.role == Role::kLoss) {
        return sheet_.ErrorAt(line, "this line has two values for '", column->name, "'.\nPick one with --pattern.");
      }
    }
    return absl::OkStatus();
  }

  Sheet& sheet_;
  Column* epoch_column_;
  Column* rank_column_;

  std::string lower_;
  std::string name_;
  Statement statement_;
  std::vector<std::string_view> words_;  // Since the last number or separator.
  std::vector<std::pair<Column*, std::string_view>> values_;

  std::map<std::string, std::string, std::less<>> epochs_;  // The latest of each rank.
  std::string latest_epoch_;
  std::vector<bool> row_names_epoch_;
  bool has_epoch_and_loss_ = false;
  int first_loss_without_epoch_ = 0;
};

}  // namespace

absl::Status ReadConsole(std::string_view text, Sheet& sheet) {
  sheet.format = "console output";
  ConsoleReader reader(sheet);
  for (Lines lines(text); lines.Next();) RETURN_IF_ERROR(reader.ReadLine(lines.text(), lines.number()));
  return reader.Finish();
}

}  // namespace lockstep::analysis
