#include <algorithm>
#include <set>
#include <string>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "experiments/logs/formats.h"
#include "experiments/logs/formats/tokens.h"

namespace lockstep::analysis {
namespace {

using Fields = std::vector<std::string>;

constexpr int kMaxLinesAboveHeader = 1000;
constexpr size_t kLongestHeader = 1 << 20;

// Without a logger's time stamp at its start, and the marks around that.
std::string_view Unstamped(std::string_view line) {
  std::string head = absl::AsciiStrToLower(line.substr(0, 48));
  BlankTimestamps(head);
  const size_t stamp = head.find_first_not_of("[ ");
  if (stamp == head.npos || head[stamp] != ';' || line[stamp] == ';') return line;
  return line.substr(std::min({head.find_first_not_of(";]:|- ", stamp), head.size()}));
}

// Splits the current line as RFC 4180 says, going on to later lines while a quote is open. False if it never closes.
bool Split(Lines& lines, char delimiter, Fields& fields, bool stamped) {
  fields.assign(1, "");
  bool quoted = false;
  do {
    std::string_view line = stamped ? Unstamped(lines.text()) : lines.text();
    if (delimiter == ' ') line = absl::StripAsciiWhitespace(line);
    for (size_t i = 0; i < line.size(); ++i) {
      const char c = line[i];
      if (c == '"' && quoted) {
        quoted = line.substr(i).starts_with("\"\"");
        if (quoted) fields.back().push_back(line[++i]);
      } else if (c == '"' && absl::StripAsciiWhitespace(fields.back()).empty()) {
        quoted = true;
      } else if (c != delimiter || quoted) {
        fields.back().push_back(c);
      } else if (delimiter != ' ' || !fields.back().empty()) {
        fields.emplace_back();
      }
    }
  } while (quoted && lines.Next());
  for (std::string& field : fields) absl::StripAsciiWhitespace(&field);
  return !quoted;
}

struct Heading {
  std::string run;  // Weights & Biases gives each run columns of its own, headed "RUN - NAME".
  std::string name;
};

Heading HeadingOf(const std::string& field, Sheet& sheet) {
  const size_t dash = field.rfind(" - ");
  const std::optional<Meaning> whole = sheet.MeaningOf(field);
  if (dash == std::string::npos || (whole && whole->fit != Meaning::kDoubtful)) return {"", field};
  return {field.substr(0, dash), field.substr(dash + 3)};
}

// The axis of the table that `fields` would be the header of.
Axis AxisOf(const Fields& fields, Sheet& sheet) {
  double ignored = 0;
  if (std::ranges::any_of(fields, [&](const std::string& field) { return absl::SimpleAtod(field, &ignored); })) {
    return Axis::kNoLoss;
  }
  std::set<Role> roles;
  bool has_plain_loss = false;
  for (const std::string& field : fields) {
    const std::optional<Meaning> meaning = sheet.MeaningOf(HeadingOf(field, sheet).name);
    if (meaning) roles.insert(meaning->role);
    has_plain_loss |= meaning && meaning->role == Role::kLoss && meaning->fit != Meaning::kDoubtful;
  }
  if (!roles.contains(Role::kLoss) && !(roles.contains(Role::kMetric) && roles.contains(Role::kValue))) {
    return Axis::kNoLoss;
  }
  if (roles.contains(Role::kEpoch)) return Axis::kEpochs;
  return roles.contains(Role::kStep) ? Axis::kSteps : has_plain_loss ? Axis::kRows : Axis::kNoLoss;
}

bool NamesATotal(std::string_view field) {
  if (field.empty() || StartsLikeANumber(field)) return false;
  const std::vector<std::string> words = WordsOf(field);
  constexpr auto is_total = [](const std::string& word) {
    return IsOneOf(word, {"total", "totals", "subtotal", "sum", "mean", "average", "avg", "median", "overall"});
  };
  return !words.empty() && (is_total(words.front()) || is_total(words.back()));
}

bool NamesASetting(std::string_view field) {
  return std::ranges::any_of(WordsOf(field), [](const std::string& word) {
    return IsOneOf(word,
                   {"lr", "learning", "size", "momentum", "decay", "dropout", "hidden", "layers", "gpus", "nodes"});
  });
}

class TableReader {
 public:
  TableReader(Sheet& sheet, const Fields& header, char delimiter, bool stamped)
      : sheet_(sheet), header_(header), delimiter_(delimiter), stamped_(stamped) {
    for (const std::string& field : header) {
      const Heading heading = HeadingOf(field, sheet);
      Column* column = heading.run.empty() ? sheet.AddColumn(heading.name) : sheet.FindOrAddColumn(heading.name);
      if (column != nullptr && !heading.run.empty() && std::ranges::count(runs_, heading.run) == 0) {
        runs_.push_back(heading.run);
      }
      columns_.push_back(column);
      run_of_field_.push_back(heading.run);
      names_a_setting_.push_back(NamesASetting(field));
    }
    if (!runs_.empty()) run_column_ = sheet.AddColumn("variant");
    for (const Role role : {Role::kEpoch, Role::kStep, Role::kVariant, Role::kSeed, Role::kRank, Role::kPhase}) {
      if (const std::optional<size_t> field = BestField(role)) keys_.push_back(*field);
    }
    counter_ = BestField(Role::kEpoch) ? BestField(Role::kEpoch) : BestField(Role::kStep);

    if (BestField(Role::kValue) && BestField(Role::kMetric)) keys_.push_back(*BestField(Role::kMetric));
  }

  absl::Status Read(Lines& lines) {
    while (lines.Next()) {
      Row row = sheet_.RowAt(lines.number(), lines.text());
      if (!Split(lines, delimiter_, fields_, stamped_)) {
        return sheet_.ErrorAt(row, "a quote opens here and never closes.\nClose it or remove it.");
      }
      if (delimiter_ == ' ' && fields_.size() > header_.size() && fields_[header_.size() - 1].ends_with(':') &&
          absl::StrContains(fields_[header_.size()], '%')) {
        // Ultralytics makes each row the label of a progress bar.
        fields_.resize(header_.size());
        fields_.back().pop_back();
        row.kind = RowKind::kProgressBar;
      }
      if (!IsData()) {
        after_header_ |= fields_ == header_;
        continue;
      }
      if (IsTotal()) {
        if (!std::exchange(has_totals_, true)) sheet_.WarnAt(row, "this looks like a row of totals, and is left out.");
        continue;
      }
      while (fields_.size() > header_.size() && fields_.back().empty()) fields_.pop_back();
      const bool is_short = fields_.size() < header_.size();
      if (is_short && lines.unfinished()) {
        sheet_.WarnAt(row, "the last row is cut short, and is left out.");
        break;
      }
      if (fields_.size() > header_.size() || (is_short && delimiter_ == ' ')) {
        return sheet_.ErrorAt(row, "this row has ", fields_.size(), " fields and the header has ", header_.size(),
                              delimiter_ == ','
                                  ? ".\nIf its numbers have decimal commas, put semicolons between the fields."
                                  : ".\nGive every field a name in the header.");
      }
      fields_.resize(header_.size());
      DoubtIfAnotherRun(row);
      AddRows(row);
      std::swap(fields_, previous_);
      after_header_ = false;
    }
    return absl::OkStatus();
  }

 private:
  bool HasRole(size_t field, Role role) const {
    return field < columns_.size() && columns_[field] != nullptr && columns_[field]->meaning.role == role;
  }

  std::optional<size_t> BestField(Role role) const {
    std::optional<size_t> best;
    for (size_t i = 0; i < columns_.size(); ++i) {
      if (HasRole(i, role) && (!best || columns_[i]->meaning.fit > columns_[*best]->meaning.fit)) best = i;
    }
    return best;
  }

  // Not units, a rule, a repeated header or a remark.
  bool IsData() const {
    if (fields_.front().starts_with('#') && !absl::ascii_isupper(fields_.front()[1])) return false;  // But "#REF!" is.
    for (size_t i = 0; i < fields_.size(); ++i) {
      if (i == counter_ && fields_.size() > 1 && StartsLikeANumber(fields_[i])) return true;
      if (delimiter_ == ' ' || (!HasRole(i, Role::kLoss) && !HasRole(i, Role::kValue))) continue;
      if (StartsLikeANumber(fields_[i]) || IsOneOf(absl::AsciiStrToLower(fields_[i]), {"nan", "inf"})) return true;
    }
    // Where rows are all that counts, none may go missing.
    return !counter_ && std::ranges::any_of(fields_, StartsLikeANumber) && fields_.size() == header_.size();
  }

  // A run may be called "mean teacher" too, but then it begins where the first run does.
  bool IsTotal() {
    const std::string_view count = counter_ && *counter_ < fields_.size() ? fields_[*counter_] : std::string_view();
    if (previous_.empty()) first_count_ = count;
    if (counter_ && !count.empty() && !StartsLikeANumber(count) && !absl::StartsWithIgnoreCase(count, "epoch")) {
      const std::string word = absl::AsciiStrToLower(count);
      if (IsOneOf(word, {"best", "final", "min", "max"}) || NamesATotal(word)) return true;
    }
    for (size_t i = 0; i < fields_.size(); ++i) {
      const bool may_label = i == 0 || i + 1 == header_.size() || std::ranges::count(keys_, i) > 0 || count.empty();
      if (!may_label || HasRole(i, Role::kMetric) || !NamesATotal(fields_[i])) continue;
      if (previous_.empty() || (counter_ && count == first_count_)) names_like_totals_.insert(fields_[i]);
      if (!names_like_totals_.contains(fields_[i])) return true;
    }
    return false;
  }

  // Rows of one epoch are averaged, so something that the reader doesn't know must not tell them apart.
  void DoubtIfAnotherRun(const Row& row) {
    const auto is_same = [&](size_t i) { return fields_[i] == previous_[i]; };
    if (in_doubt_ || !counter_ || previous_.empty() || !std::ranges::all_of(keys_, is_same)) return;
    std::string message;
    if (after_header_) {
      message =
          "the table begins anew with the epoch that it ended on.\nSplit it into one file a run, or pass --rows=last.";
    }
    for (size_t i = 0; i < fields_.size() && message.empty(); ++i) {
      const auto is_label = [](const std::string& text) { return !text.empty() && absl::ascii_isalpha(text.front()); };
      if ((columns_[i] != nullptr && !HasRole(i, Role::kVariant) && !HasRole(i, Role::kMetric)) || is_same(i) ||
          fields_[i].empty() || previous_[i].empty() ||
          !(HasRole(i, Role::kVariant) || names_a_setting_[i] || (is_label(fields_[i]) && is_label(previous_[i])))) {
        continue;
      }
      message = absl::StrCat("only '", header_[i], "' tells this row from the one above.\nPass --column=variant='",
                             header_[i], "' if it names the run, phase= likewise, or --rows=mean to average them.");
    }
    if (message.empty()) return;
    in_doubt_ = true;
    for (Column* column : columns_) {
      if (column != nullptr) column->doubts.push_back({std::nullopt, row, message, Doubt::Flag::kRows});
    }
  }

  void AddRows(const Row& row) {
    if (runs_.empty()) AddRow(row, "");
    for (const std::string& run : runs_) {
      bool has_values = false;
      for (size_t i = 0; i < fields_.size(); ++i) has_values |= run_of_field_[i] == run && !fields_[i].empty();
      if (has_values) AddRow(row, run);
    }
  }

  void AddRow(const Row& row, const std::string& run) {
    sheet_.rows.push_back(row);
    sheet_.AddCell(run_column_, run);
    for (size_t i = 0; i < fields_.size(); ++i) {
      if (run_of_field_[i].empty() || run_of_field_[i] == run) sheet_.AddCell(columns_[i], fields_[i]);
    }
  }

  Sheet& sheet_;
  const Fields& header_;
  const char delimiter_;
  const bool stamped_;            // Whether the header has a time stamp, which is then no field of the rows either.
  std::vector<Column*> columns_;  // By field.
  std::vector<std::string> run_of_field_;
  std::vector<bool> names_a_setting_;
  std::vector<std::string> runs_;
  Column* run_column_ = nullptr;
  std::vector<size_t> keys_;       // The fields that say what a row is about.
  std::optional<size_t> counter_;  // The field of the epoch, or else of the step.

  Fields fields_;
  Fields previous_;
  std::string first_count_;
  std::set<std::string> names_like_totals_;
  bool after_header_ = false;
  bool has_totals_ = false;
  bool in_doubt_ = false;
};

// Names in an aligned header may have spaces, if wider gaps part them and the first row has as many fields.
void JoinSpacedNames(Lines lines, bool stamped, Fields& header) {
  Fields wide = absl::StrSplit(Unstamped(absl::StripPrefix(lines.text(), "#")), "  ", absl::SkipWhitespace()), row;
  for (std::string& name : wide) absl::StripAsciiWhitespace(&name);
  while (lines.Next() && Split(lines, ' ', row, stamped) && std::ranges::none_of(row, StartsLikeANumber)) continue;
  if (row.size() == wide.size()) header = std::move(wide);
}

// The header is the first line with the most useful axis, from `least` on.
absl::Status ReadTable(std::string_view delimiters, Axis least, Sheet& sheet) {
  Lines lines(sheet.text());
  Lines below = lines;
  Fields fields, header;
  Axis axis = Axis::kNoLoss;
  char delimiter = 0;
  for (int count = 0; count < kMaxLinesAboveHeader && axis != Axis::kEpochs && lines.Next(); ++count) {
    for (const char candidate : delimiters) {
      Lines alone(absl::StripPrefix(lines.text(), "#"));
      if (lines.text().size() > kLongestHeader || !alone.Next() || !Split(alone, candidate, fields, /*stamped=*/true))
        continue;
      const Axis found = AxisOf(fields, sheet);
      if (found < least || std::pair(found, fields.size()) <= std::pair(axis, header.size())) continue;
      axis = found, header = fields, delimiter = candidate, below = lines;
    }
  }
  if (header.empty()) return absl::OkStatus();
  sheet.format = delimiter == ',' || delimiter == ';' ? "CSV" : delimiter == '\t' ? "TSV" : "table";
  sheet.comma_is_likely_decimal = delimiter == ';';
  const bool stamped = Unstamped(below.text()).size() < below.text().size();
  if (delimiter == ' ') JoinSpacedNames(below, stamped, header);
  return TableReader(sheet, header, delimiter, stamped).Read(below);
}

constexpr std::string_view kDelimiters = "\t;,|";

}  // namespace

absl::Status ReadDelimitedTable(Sheet& sheet) { return ReadTable(kDelimiters, Axis::kSteps, sheet); }
absl::Status ReadAlignedTable(Sheet& sheet) { return ReadTable(" ", Axis::kSteps, sheet); }
absl::Status ReadBareTable(Sheet& sheet) { return ReadTable(kDelimiters, Axis::kRows, sheet); }

}  // namespace lockstep::analysis
