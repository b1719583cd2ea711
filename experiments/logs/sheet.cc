#include "experiments/logs/sheet.h"

#include <algorithm>
#include <cstring>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/strip.h"

namespace lockstep::analysis {
namespace {

constexpr size_t kLongestSpan = 2000;
constexpr size_t kLongestQuote = 200;
constexpr size_t kMostNamesKept = 10000;

}  // namespace

Cell Cells::Iterator::operator*() const {
  Cell cell = {.text = at_ + sizeof(cell.row)};
  std::memcpy(&cell.row, at_, sizeof(cell.row));
  return cell;
}

Cells::Iterator& Cells::Iterator::operator++() {
  at_ += sizeof(Cell::row);
  at_ += std::strlen(at_) + 1;
  return *this;
}

void Cells::Add(int row, std::string_view text) {
  bytes_.append(reinterpret_cast<const char*>(&row), sizeof(row)).append(text.substr(0, text.find('\0'))).push_back(0);
  ++size_;
}

std::optional<Meaning> Sheet::MeaningOf(std::string_view name) {
  if (const auto known = meanings_.find(name); known != meanings_.end()) return known->second;
  if (meanings_.size() == kMostNamesKept) meanings_.clear();
  return meanings_.emplace(name, vocabulary_->MeaningOf(name)).first->second;
}

Column* Sheet::AddColumn(std::string_view name) {
  const std::optional<Meaning> meaning = MeaningOf(name);
  return meaning ? &columns.emplace_back(std::string(name), *meaning) : nullptr;
}

Column* Sheet::FindOrAddColumn(std::string_view name) {
  if (const auto found = by_name_.find(name); found != by_name_.end()) return found->second;
  Column* column = AddColumn(name);
  if (column != nullptr) by_name_.emplace(name, column);
  return column;
}

Row Sheet::RowAt(int line, std::string_view span) const {
  return {line, static_cast<uint32_t>(span.data() - text_.data()),
          static_cast<uint16_t>(std::min(span.size(), kLongestSpan))};
}

void Sheet::AddCell(Column* column, std::string_view text) {
  if (column == nullptr) return;
  text = absl::StripAsciiWhitespace(text);
  for (const std::string_view nothing : {"", "-", "na", "n/a", "#n/a", "null", "none", "no log"}) {
    if (absl::EqualsIgnoreCase(text, nothing)) return;
  }
  column->cells.Add(static_cast<int>(rows.size()) - 1, text);
}

const Column* Sheet::BestColumn(Role role) const {
  const Column* best = nullptr;
  for (const Column& column : columns) {
    if (column.meaning.role != role || column.cells.empty()) continue;
    if (best == nullptr || column.meaning.fit > best->meaning.fit) best = &column;
  }
  return best;
}

Axis Sheet::axis() const {
  // A dump of settings has a loss too, such as "cross_entropy".
  const auto holds_losses = [](const Column& column) {
    if (column.meaning.role != Role::kLoss || column.cells.empty()) return false;
    const std::string_view first = column.cells.front().text;
    return column.cells.size() > 1 || first.find_first_of("0123456789") != std::string_view::npos ||
           IsOneOf(absl::AsciiStrToLower(first), {"nan", "inf"});
  };
  if (std::ranges::none_of(columns, holds_losses)) return Axis::kNoLoss;
  if (BestColumn(Role::kEpoch) != nullptr) return Axis::kEpochs;
  return BestColumn(Role::kStep) != nullptr ? Axis::kSteps : Axis::kRows;
}

std::string Sheet::Quote(const Row& row) const {
  std::string quote(text_.substr(row.offset, row.length));
  std::ranges::replace_if(quote, [](unsigned char c) { return absl::ascii_iscntrl(c); }, ' ');
  absl::RemoveExtraAsciiWhitespace(&quote);
  if (quote.size() <= kLongestQuote) return quote;
  size_t end = kLongestQuote;
  while (end > 0 && (quote[end] & 0xc0) == 0x80) --end;  // Not within a letter.
  return quote.substr(0, end) + "…";
}

std::string Sheet::Located(const Row& row, std::string message, bool quoted) const {
  if (quoted) message.insert(std::min(message.find('\n'), message.size()), "\n  > " + Quote(row));
  return absl::StrCat(file_, row.line > 0 ? absl::StrCat(":", row.line) : "", ": ", message);
}

bool StartsLikeANumber(std::string_view text) {
  absl::ConsumePrefix(&text, "-");
  absl::ConsumePrefix(&text, ".");
  return !text.empty() && absl::ascii_isdigit(text.front());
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
