#include <algorithm>
#include <string>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/strip.h"
#include "experiments/analysis/logs/formats.h"

namespace lockstep::analysis {
namespace {

using Fields = std::vector<std::string>;

constexpr int kMaxLinesAboveHeader = 1000;

// Splits the current line as RFC 4180 says, going on to later lines while a quote is open. False if it never closes.
bool Split(Lines& lines, char delimiter, Fields& fields) {
  fields.assign(1, "");
  bool quoted = false;
  do {
    std::string_view line = lines.text();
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

bool StartsLikeANumber(std::string_view text) {
  absl::ConsumePrefix(&text, "-");
  absl::ConsumePrefix(&text, ".");
  return !text.empty() && absl::ascii_isdigit(text.front());
}

bool IsHeader(const Fields& fields, const Vocabulary& vocabulary) {
  const auto has = [&](Role role) {
    return std::ranges::any_of(fields, [&](const std::string& field) {
      const std::optional<Meaning> meaning = vocabulary.MeaningOf(field);
      return meaning && meaning->role == role;
    });
  };
  double ignored = 0;
  return has(Role::kEpoch) && has(Role::kLoss) &&
         std::ranges::none_of(fields, [&](const std::string& field) { return absl::SimpleAtod(field, &ignored); });
}

bool NamesASummary(std::string_view field) {
  constexpr std::string_view kWords[] = {"total", "sum", "mean", "average", "avg", "best", "final", "min", "max"};
  const std::vector<std::string> words = WordsOf(field);
  return !words.empty() && std::ranges::find(kWords, words.front()) != std::end(kWords);
}

// Units, rules, a repeated header, a total, or a remark.
bool IsNotData(const Fields& fields, const std::vector<Column*>& columns) {
  bool has_number = false;
  for (size_t i = 0; i < std::min(fields.size(), columns.size()); ++i) {
    if (columns[i] == nullptr || !StartsLikeANumber(fields[i])) continue;
    if (columns[i]->meaning.role == Role::kEpoch) return fields.size() == 1;
    has_number |= columns[i]->meaning.role == Role::kLoss;
  }
  return !has_number || fields.front().starts_with('#') || std::ranges::any_of(fields, NamesASummary);
}

absl::Status ReadRows(Lines& lines, char delimiter, const Fields& header, Sheet& sheet) {
  std::vector<Column*> columns;
  for (const std::string& name : header) columns.push_back(sheet.AddColumn(name));
  Fields fields;
  while (lines.Next()) {
    const int line = lines.number();
    if (!Split(lines, delimiter, fields)) {
      return sheet.ErrorAt(line, "a quote opens here and never closes.\nClose it or remove it.");
    }
    if (IsNotData(fields, columns)) continue;
    while (fields.size() > header.size() && fields.back().empty()) fields.pop_back();
    if (fields.size() > header.size() || (delimiter == ' ' && fields.size() < header.size() && !lines.unfinished())) {
      return sheet.ErrorAt(line, "this row has ", fields.size(), " fields and the header has ", header.size(),
                           delimiter == ','
                               ? ".\nIf its numbers have decimal commas, put semicolons between the fields."
                               : ".\nGive every field a name in the header.");
    }
    if (fields.size() < header.size() && lines.unfinished()) {
      sheet.WarnAt(line, "the last row is cut short, and is left out.");
      break;
    }
    sheet.rows.push_back({line});
    for (size_t i = 0; i < fields.size(); ++i) sheet.AddCell(columns[i], fields[i]);
  }
  return absl::OkStatus();
}

absl::Status ReadTable(std::string_view text, std::string_view delimiters, Sheet& sheet) {
  Lines lines(text);
  Fields header;
  for (int count = 0; count < kMaxLinesAboveHeader && lines.Next(); ++count) {
    for (const char delimiter : delimiters) {
      Lines alone(absl::StripPrefix(lines.text(), "#"));
      if (!alone.Next() || !Split(alone, delimiter, header) || !IsHeader(header, sheet.vocabulary())) continue;
      sheet.format = delimiter == ',' || delimiter == ';' ? "CSV" : delimiter == '\t' ? "TSV" : "table";
      sheet.comma_is_likely_decimal = delimiter == ';';
      return ReadRows(lines, delimiter, header, sheet);
    }
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status ReadDelimitedTable(std::string_view text, Sheet& sheet) { return ReadTable(text, "\t;,|", sheet); }

absl::Status ReadAlignedTable(std::string_view text, Sheet& sheet) { return ReadTable(text, " ", sheet); }

}  // namespace lockstep::analysis
