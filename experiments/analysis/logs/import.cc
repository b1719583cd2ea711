#include "experiments/analysis/logs/import.h"

#include <algorithm>
#include <charconv>
#include <cstring>
#include <functional>

#include "absl/strings/ascii.h"
#include "absl/strings/strip.h"
#include "boost/locale/encoding_utf.hpp"
#include "experiments/analysis/logs/formats.h"

namespace lockstep::analysis {
namespace {

// UTF-8, without a terminal's colour and cursor codes. PowerShell and Excel also save UTF-16.
std::string PlainText(std::string_view bytes) {
  std::string text;
  if (absl::ConsumePrefix(&bytes, "\xff\xfe")) {
    std::u16string wide(bytes.size() / 2, 0);
    std::memcpy(wide.data(), bytes.data(), 2 * wide.size());
    text = boost::locale::conv::utf_to_utf<char>(wide);
  } else {
    text = absl::StripPrefix(bytes, "\xef\xbb\xbf");
  }
  size_t kept = 0;
  for (size_t i = 0; i < text.size(); ++i) {
    if (text[i] == '\033' && text[i + 1] == '[') {
      i = std::min(text.find_first_not_of("0123456789;?", i + 2), text.size());
    } else if (text[i] != '\0') {
      text[kept++] = text[i] == '\b' ? '\r' : text[i];  // Keras redraws its bar with backspaces.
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
  ASSIGN_OR_RETURN(log.variants, CurvesOf(sheet, options.rows));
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
      return column.meaning.role == meaning.role && column.meaning.fit >= Meaning::kNamedByUser;
    };
    if (std::ranges::none_of(sheet.columns, is_it)) {
      log.warnings.push_back(absl::StrCat(file, " has no '", name, "', which --column names."));
    }
  }
  return log;
}

}  // namespace

absl::StatusOr<ImportedLog> ImportLog(const std::string& file, std::string_view bytes, const LogOptions& options) {
  const std::string text = PlainText(bytes);
  if (absl::StripAsciiWhitespace(text).empty()) return Invalid(file, " is empty.\nCheck that the run wrote its log.");

  using Reader = std::function<absl::Status(std::string_view, Sheet&)>;
  std::vector<Reader> readers = {ReadJson, ReadDelimitedTable, ReadConsole, ReadAlignedTable};
  if (!options.pattern.empty()) {
    readers.insert(readers.begin(),
                   [&](std::string_view all, Sheet& sheet) { return ReadByPattern(all, options.pattern, sheet); });
  }
  for (const Reader& read : readers) {
    Sheet sheet(file, options.vocabulary);
    RETURN_IF_ERROR(read(text, sheet));
    if (!sheet.IsUsable()) continue;
    if (!options.pattern.empty() && sheet.format == "console output") {
      sheet.warnings.push_back(absl::StrCat("no line of ", file, " matches --pattern, so it was read without it."));
    }
    return Import(file, sheet, options);
  }
  return Invalid(file, " has no row with an epoch and a training loss",
                 options.pattern.empty() ? "" : ", and no line that matches --pattern",
                 ".\nLogs are CSV, TSV, JSON Lines or console output such as 'Epoch 3 loss: 0.41'. For other names use "
                 "--column=loss=NAME or --column=epoch=NAME, and for other lines --pattern.");
}

}  // namespace lockstep::analysis
