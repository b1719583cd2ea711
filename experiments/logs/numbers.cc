#include "experiments/logs/numbers.h"

#include <algorithm>
#include <cmath>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/strip.h"

namespace lockstep::analysis {
namespace {

constexpr size_t kNone = std::string_view::npos;
constexpr std::string_view kDigits = "0123456789";
constexpr char kEither = '?';
constexpr char kNoMark = '\0';

// The decimal mark of a number, as far as the number itself shows it.
char DecimalMarkOf(std::string_view text) {
  if (text.starts_with('-')) text.remove_prefix(1);
  const size_t first = text.find_first_of(".,");
  if (first == kNone) return kNoMark;
  const size_t last = text.find_last_of(".,");
  if (text[first] != text[last]) return text[last];
  if (first != last) return text[first] == '.' ? ',' : '.';
  const bool like_thousands = first >= 1 && first <= 3 && text[0] != '0' && text.size() >= first + 4 &&
                              std::min(text.find_first_not_of(kDigits, first + 1), text.size()) == first + 4 &&
                              text.find_first_of("eE") != first + 4;
  return like_thousands ? kEither : text[first];
}

bool GroupsByThrees(std::string_view text, char mark) {
  for (size_t at = text.find(mark); at != kNone; at = text.find(mark, at + 1)) {
    if (std::min(text.find_first_not_of(kDigits, at + 1), text.size()) != at + 4) return false;
  }
  return true;
}

// The 3 of "3/10" and of "Epoch 3".
std::string_view PositionIn(std::string_view text) {
  if (absl::StartsWithIgnoreCase(text, "epoch")) text.remove_prefix(std::string_view("epoch").size());
  return text.substr(0, text.find('/'));
}

bool IsMeasure(Role role) {
  return role == Role::kLoss || role == Role::kTestLoss || role == Role::kAccuracy || role == Role::kTime ||
         role == Role::kSamplesPerSecond;
}

}  // namespace

NumberReader::NumberReader(const Sheet& sheet) : sheet_(sheet) {
  for (const Column& column : sheet.columns) {
    if (!IsMeasure(column.meaning.role)) continue;
    for (const Cell cell : column.cells) {
      if (cell.text.find(':') != kNone) continue;  // A time of day has conventions of its own.
      const char mark = DecimalMarkOf(cell.text);
      seen_decimal_point_ |= mark == '.';
      seen_decimal_comma_ |= mark == ',';
    }
  }
}

absl::StatusOr<double> NumberReader::Plain(std::string_view text) const {
  double value = 0;
  if (!seen_decimal_comma_ && absl::SimpleAtod(text, &value)) return value;
  text = absl::StripAsciiWhitespace(text);
  // What printing a tensor gives: "tensor(0.41, device='cuda:0')".
  if (absl::ConsumePrefix(&text, "tensor(")) text = text.substr(0, text.find_first_of(",)"));
  std::string digits = absl::StrReplaceAll(text, {{"\u00a0", " "}, {"\u202f", " "}, {"\u2212", "-"}});
  char mark = DecimalMarkOf(digits);
  if (mark == kEither) {
    const bool has_comma = digits.find(',') != kNone;
    if (seen_decimal_comma_ != seen_decimal_point_) {
      mark = seen_decimal_comma_ ? ',' : '.';
    } else if (!has_comma || (sheet_.comma_is_likely_decimal && !seen_decimal_point_)) {
      mark = has_comma ? ',' : '.';
    } else {
      return Invalid("may have a decimal comma or a thousands comma.\nWrite it with a decimal point.");
    }
  }
  const char group = mark == ',' ? '.' : ',';
  if (GroupsByThrees(digits, group) && GroupsByThrees(digits, ' ')) {
    std::erase_if(digits, [&](char c) { return c == group || c == ' '; });
    std::ranges::replace(digits, ',', '.');
    if (absl::SimpleAtod(digits, &value)) return value;
  }
  return Invalid("is not a number.\nCorrect it or leave it empty.");
}

absl::StatusOr<double> NumberReader::Seconds(std::string_view text, double unit) const {
  double total = 0;
  if (text.find(':') != kNone) {
    for (size_t colon = text.find(':'); colon != kNone; colon = text.find(':')) {
      ASSIGN_OR_RETURN(const double part, Plain(text.substr(0, colon)));
      total = 60 * (total + part);
      text.remove_prefix(colon + 1);
    }
    ASSIGN_OR_RETURN(const double seconds, Plain(text));
    return total + seconds;
  }
  if (absl::StatusOr<double> bare = Plain(text); bare.ok()) return *bare * unit;
  while (!text.empty()) {
    const size_t letters = std::min(text.find_first_not_of("0123456789., "), text.size());
    const size_t end = std::min(text.find_first_of("0123456789 ", letters), text.size());
    const std::optional<double> scale = SecondsInUnit(absl::AsciiStrToLower(text.substr(letters, end - letters)));
    ASSIGN_OR_RETURN(const double part, Plain(scale ? text.substr(0, letters) : text));
    total += part * scale.value_or(1);
    text.remove_prefix(scale ? end : text.size());
  }
  return total;
}

absl::StatusOr<double> NumberReader::Share(std::string_view text, double unit) const {
  if (absl::ConsumeSuffix(&text, "%")) unit = 0.01;
  const size_t slash = text.find('/');
  ASSIGN_OR_RETURN(const double value, Plain(text.substr(0, slash)));
  if (slash == kNone) return unit == 1 ? value : value / 100;
  ASSIGN_OR_RETURN(const double whole, Plain(text.substr(slash + 1)));
  if (value != std::floor(value) || value > whole) return Invalid("is no count out of a total.\nLog one number.");
  return value / whole;
}

absl::StatusOr<double> NumberReader::Read(const Column& column, const Cell& cell) const {
  const Meaning& meaning = column.meaning;
  const std::string_view text = cell.text;
  const bool is_share = meaning.role == Role::kAccuracy || meaning.role == Role::kTopFive;
  const bool is_counter = meaning.role == Role::kEpoch || meaning.role == Role::kStep;
  absl::StatusOr<double> value = meaning.role == Role::kTime ? Seconds(text, meaning.unit)
                                 : is_share                  ? Share(text, meaning.unit)
                                 : is_counter                ? Plain(PositionIn(text))
                                                             : Plain(text);
  if (value.ok()) return value;
  return sheet_.ErrorAt(sheet_.rows[cell.row], "'", text.substr(0, 60), "' in '", column.name, "' ",
                        value.status().message());
}

}  // namespace lockstep::analysis
