#include "experiments/analysis/logs/sheet.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"

namespace lockstep::analysis {

Column* Sheet::AddColumn(std::string_view name) {
  const std::optional<Meaning> meaning = vocabulary_->MeaningOf(name);
  return meaning ? &columns.emplace_back(std::string(name), *meaning) : nullptr;
}

Column* Sheet::FindOrAddColumn(std::string_view name) {
  const auto found = by_name_.find(name);
  return found != by_name_.end() ? found->second : by_name_.emplace(name, AddColumn(name)).first->second;
}

void Sheet::AddCell(Column* column, std::string_view text) {
  if (column == nullptr) return;
  text = absl::StripAsciiWhitespace(text);
  for (const std::string_view nothing : {"", "-", "na", "n/a", "#n/a", "null", "none"}) {
    if (absl::EqualsIgnoreCase(text, nothing)) return;
  }
  column->cells.emplace_back(static_cast<int>(rows.size()) - 1, std::string(text));
}

bool Sheet::IsUsable() const {
  const auto has = [&](Role role) {
    return std::ranges::any_of(columns, [&](const Column& c) { return c.meaning.role == role && !c.cells.empty(); });
  };
  return has(Role::kEpoch) && has(Role::kLoss);
}

bool Lines::Next() {
  if (rest_.empty()) return false;
  number_ = next_number_;
  const size_t end = std::ranges::find_if(rest_, [](char c) { return c == '\n' || c == '\r'; }) - rest_.begin();
  line_ = rest_.substr(0, end);
  rest_.remove_prefix(end);
  unfinished_ = rest_.empty();
  if (rest_.starts_with("\r\n")) rest_.remove_prefix(1);
  if (only_cr_ || rest_.starts_with('\n')) ++next_number_;
  if (!rest_.empty()) rest_.remove_prefix(1);
  return true;
}

}  // namespace lockstep::analysis
