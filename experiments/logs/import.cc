#include "experiments/logs/import.h"

#include <algorithm>
#include <charconv>
#include <memory>
#include <set>

#include "absl/strings/ascii.h"
#include "absl/strings/str_join.h"
#include "base/encoding.h"
#include "experiments/logs/formats.h"
#include "experiments/logs/reshape.h"

namespace lockstep::analysis {
namespace {

constexpr size_t kMostTagsListed = 20;

// Without a terminal's colour and cursor codes. `text` holds the result if it isn't a part of `bytes`.
std::string_view PlainText(std::string_view bytes, std::string& text) {
  if (std::ranges::none_of(bytes, [](char c) { return c == '\033' || c == '\b' || c == '\0'; })) return bytes;
  if (text.empty()) text = bytes;
  size_t kept = 0;
  for (size_t i = 0; i < text.size(); ++i) {
    if (text[i] == '\033' && text[i + 1] == '[') {
      i = std::min(text.find_first_not_of("0123456789;?", i + 2), text.size());
    } else if (text[i] == '\b') {
      // Backspaces draw a bar anew, as in Keras, or go back to write its counter into it.
      if (text[i + 1] != '\b' && text[i + 1] != ' ') text[kept++] = '\r';
    } else if (text[i] != '\0') {
      text[kept++] = text[i];
    }
  }
  text.resize(kept);
  return text;
}

std::optional<int64_t> SeedInPath(std::string_view path) {
  const std::string lower = absl::AsciiStrToLower(path);
  size_t at = lower.rfind("seed");
  if (at == std::string::npos) return std::nullopt;
  at = std::min(lower.find_first_not_of("-_= ", at + 4), lower.size());
  int64_t seed = 0;
  const bool found = std::from_chars(lower.data() + at, lower.data() + lower.size(), seed).ec == std::errc();
  return found ? std::optional(seed) : std::nullopt;
}

absl::StatusOr<ImportedLog> Import(const std::string& file, Sheet& sheet, const LogOptions& options) {
  ImportedLog log;
  ASSIGN_OR_RETURN(log.variants, CurvesOf(sheet, options.rows, options.steps_per_epoch));
  for (Variant& variant : log.variants) {
    for (Run& run : variant.runs) {
      run.source = file;
      if (!run.seed) run.seed = SeedInPath(file);
      if (run.seed) absl::StrAppend(&run.taken, "; seed ", *run.seed);
    }
  }
  log.warnings = std::move(sheet.warnings);
  for (const auto& [name, meaning] : options.vocabulary.explained()) {
    const auto is_it = [&](const Column& column) {
      return column.meaning.role == meaning.role && column.meaning.named_by_user();
    };
    if (std::ranges::none_of(sheet.columns, is_it)) {
      log.warnings.push_back(absl::StrCat(file, " has no '", name, "', which --column names."));
    }
  }
  return log;
}

absl::Status NoLoss(const std::string& file, const std::optional<std::string>& hint, const LogOptions& options) {
  return Invalid(
      file, " has no row with an epoch and a training loss",
      options.pattern.empty() ? "" : ", and no line that matches --pattern", ".", hint.value_or(""),
      "\nLogs are CSV, TSV, JSON, TensorBoard events or console output such as 'Epoch 3 loss: 0.41'. For other "
      "names use --column=loss=NAME or --column=epoch=NAME, and for other lines --pattern.");
}

// Whether most lines gave a row, so that no other reader is worth trying.
bool FillsTheFile(const Sheet& sheet) { return 2 * std::ssize(sheet.rows) > std::ranges::count(sheet.text(), '\n'); }

// The first reading with the most useful axis: epochs, or else steps, or else only rows.
absl::StatusOr<std::unique_ptr<Sheet>> BestReading(const std::string& file, std::string_view text,
                                                   const LogOptions& options) {
  std::unique_ptr<Sheet> best;
  std::optional<std::string> hint;
  for (const auto read : {ReadJson, ReadDelimitedTable, ReadConsole, ReadAlignedTable, ReadBareTable}) {
    auto sheet = std::make_unique<Sheet>(file, text, options.vocabulary);
    if (absl::Status status = read(*sheet); !status.ok()) {
      if (best == nullptr || read == ReadDelimitedTable || read == ReadConsole) return status;
      continue;
    }
    SpreadNamedValues(*sheet);
    if (const Column* test_loss = sheet->BestColumn(Role::kTestLoss); test_loss != nullptr && !hint) {
      const Row& row = sheet->rows[test_loss->cells.front().row];
      hint = absl::StrCat(" The loss in line ", row.line, " is a test's.\n  > ", sheet->Quote(row));
    }
    if (sheet->axis() <= (best == nullptr ? Axis::kNoLoss : best->axis())) continue;
    best = std::move(sheet);
    if (best->axis() == Axis::kEpochs || (read != ReadConsole && FillsTheFile(*best))) break;
  }
  if (best == nullptr) return NoLoss(file, hint, options);
  return best;
}

}  // namespace

absl::StatusOr<ImportedLog> ImportLog(const std::string& file, std::string_view bytes, const LogOptions& options) {
  if (trainers::IsEventFile(bytes)) {
    EventLog events;
    RETURN_IF_ERROR(events.Add(file, bytes));
    return ImportEvents(file, events, options);
  }
  std::string storage;
  ASSIGN_OR_RETURN(bytes, AsUtf8(file, bytes, storage));
  const std::string_view text = PlainText(bytes, storage);
  if (absl::StripAsciiWhitespace(text).empty()) return Invalid(file, " is empty.\nCheck that the run wrote its log.");
  if (!options.pattern.empty()) {
    Sheet sheet(file, text, options.vocabulary);
    RETURN_IF_ERROR(ReadByPattern(options.pattern, sheet));
    if (sheet.axis() != Axis::kNoLoss) return Import(file, sheet, options);
  }
  ASSIGN_OR_RETURN(const std::unique_ptr<Sheet> sheet, BestReading(file, text, options));
  if (!options.pattern.empty() && sheet->format == "console output") {
    sheet->warnings.push_back(absl::StrCat("no line of ", file, " matches --pattern, so it was read without it."));
  }
  return Import(file, *sheet, options);
}

absl::StatusOr<ImportedLog> ImportEvents(const std::string& folder, const EventLog& events, const LogOptions& options) {
  const std::string table = events.Table();
  Sheet sheet(folder, table, options.vocabulary);
  RETURN_IF_ERROR(ReadDelimitedTable(sheet));
  sheet.format = "TensorBoard events";
  sheet.warnings = events.warnings();
  for (Row& row : sheet.rows) row.line = 0;
  SpreadNamedValues(sheet);
  if (sheet.axis() != Axis::kNoLoss) return Import(folder, sheet, options);
  std::set<std::string_view> tags;
  if (const Column* column = sheet.BestColumn(Role::kMetric)) {
    for (const Cell cell : column->cells) {
      if (tags.size() < kMostTagsListed) tags.insert(cell.text);
    }
  }
  return Invalid(folder, " has no scalar that is a training loss.\n",
                 tags.empty() ? "Check that the run wrote its log."
                              : absl::StrCat("Choose with --column=loss=TAG from ", absl::StrJoin(tags, ", "), "."));
}

}  // namespace lockstep::analysis
