#include <algorithm>
#include <string>
#include <vector>

#include "absl/strings/str_replace.h"
#include "boost/regex.hpp"
#include "experiments/logs/formats.h"

namespace lockstep::analysis {
namespace {

// Boost.Regex and not <regex>, which has no named groups and overflows the stack on long lines.
absl::Status Read(std::string_view text, const std::string& pattern, Sheet& sheet) {
  const boost::regex expression(pattern);
  std::vector<std::pair<std::string, Column*>> groups;
  for (size_t at = pattern.find("(?<"); at != std::string::npos; at = pattern.find("(?<", at + 1)) {
    const std::string name = pattern.substr(at + 3, pattern.find('>', at) - at - 3);
    if (name.starts_with('=') || name.starts_with('!')) continue;  // A look-behind.
    groups.emplace_back(name, sheet.AddColumn(name));
    if (groups.back().second == nullptr) {
      return Invalid("--pattern has a group named '", name, "', which means nothing here.\n",
                     "Name groups epoch, loss, accuracy, test_loss, seconds, elapsed, step, rank or seed.");
    }
  }
  const bool by_position = groups.empty() && expression.mark_count() == 2;
  if (by_position) groups = {{"", sheet.AddColumn("epoch")}, {"", sheet.AddColumn("loss")}};
  if (std::ranges::none_of(sheet.columns, [](const Column& column) { return column.meaning.role == Role::kLoss; })) {
    return Invalid("--pattern has no group named loss.\n",
                   R"(Write it like this: --pattern='pass (?<epoch>\d+) cost (?<loss>\S+)')");
  }
  for (Column& column : sheet.columns) {
    if (column.meaning.role == Role::kAccuracy) column.meaning.phase = Phase::kTest;
  }

  boost::cmatch match;
  for (Lines lines(text); lines.Next();) {
    if (!boost::regex_search(lines.text().begin(), lines.text().end(), match, expression)) continue;
    sheet.AddRow(lines.number(), lines.text());
    int position = 0;
    for (const auto& [name, column] : groups) {
      sheet.AddCell(column, (by_position ? match[++position] : match[name]).str());
    }
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status ReadByPattern(std::string_view pattern, Sheet& sheet) {
  sheet.format = "lines matching --pattern";
  try {
    // Python spells a named group with a P.
    return Read(sheet.text(), absl::StrReplaceAll(pattern, {{"(?P<", "(?<"}}), sheet);
  } catch (const std::runtime_error& error) {
    return Invalid("--pattern can't be used: ", error.what(), "\nIt is a regular expression as in Perl or Python.");
  }
}

}  // namespace lockstep::analysis
