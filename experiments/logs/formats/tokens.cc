#include "experiments/logs/formats/tokens.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "experiments/logs/vocabulary.h"

namespace lockstep::analysis {
namespace {

constexpr size_t kNone = std::string_view::npos;
constexpr std::string_view kDigits = "0123456789";
constexpr size_t kLongestNumber = 64;

bool IsAnyAt(std::string_view text, size_t at, std::string_view choices) {
  return at < text.size() && choices.find(text[at]) != kNone;
}

size_t Skip(std::string_view text, size_t from, std::string_view choices) {
  return std::min(text.find_first_not_of(choices, from), text.size());
}

// The length of a unit of time at the start of `text`. There is none in "4ms/step", "0.41 seconds 3" or "2 min loss".
size_t UnitLength(std::string_view text) {
  const size_t start = text.starts_with(' ') ? 1 : 0;
  const size_t end = Skip(text, start, "abcdefghijklmnopqrstuvwxyz");
  const std::optional<double> unit = SecondsInUnit(text.substr(start, end - start));
  const bool names_next_number = start == 1 && IsAnyAt(text, end, " ") &&
                                 (unit == 1 ? IsDigitAt(text, end + 1) : text.substr(end).starts_with(" loss"));
  const bool is_rate = IsAnyAt(text, Skip(text, end, " "), "/") || text.substr(end).starts_with(" per ");
  return unit && !is_rate && !IsAnyAt(text, end, ":=_") && !names_next_number ? end : 0;
}

// The length of " / 800" after a whole number, as columns of counters are padded.
size_t TotalLength(std::string_view text) {
  const size_t slash = Skip(text, 0, " ");
  const size_t total = Skip(text, slash + 1, " ");
  return IsAnyAt(text, slash, "/") && IsDigitAt(text, total) ? Skip(text, total, kDigits) : 0;
}

}  // namespace

bool IsDigitAt(std::string_view text, size_t at) { return at < text.size() && absl::ascii_isdigit(text[at]); }
bool IsLetterAt(std::string_view text, size_t at) { return at < text.size() && absl::ascii_isalpha(text[at]); }

size_t WordLength(std::string_view text) {
  size_t end = 0;
  while (IsLetterAt(text, end)) ++end;
  if (!IsAnyAt(text, end, "_/@.-") &&
      IsOneOf(text.substr(0, end), {"rank", "default", "gpu", "worker", "process", "epoch", "ep", "step", "iter"})) {
    return end;
  }
  while (true) {
    const std::string_view word = text.substr(0, end);
    const bool takes_a_digit =
        IsAnyAt(text, end, "@_") || (word.ends_with("top") && IsAnyAt(text, end, " -") && !IsAnyAt(text, end + 2, "."));
    if (!IsLetterAt(text, end) && !IsDigitAt(text, end) &&
        !(IsAnyAt(text, end, "_/@.-") && IsLetterAt(text, end + 1)) && !(takes_a_digit && IsDigitAt(text, end + 1))) {
      return end;
    }
    ++end;
  }
}

size_t NumberLength(std::string_view text) {
  text = text.substr(0, kLongestNumber);
  size_t end = text.starts_with('-') ? 1 : 0;
  if (IsAnyAt(text, end, ".")) ++end;
  if (!IsDigitAt(text, end)) return 0;
  while (end < text.size()) {
    const std::string_view rest = text.substr(end);
    const bool is_whole = text.substr(0, end).find('.') == kNone;
    if (IsDigitAt(rest, 0) || ((IsAnyAt(rest, 0, "./:e") || (rest[0] == ',' && is_whole)) && IsDigitAt(rest, 1))) {
      ++end;
    } else if ((rest.starts_with("e-") || rest.starts_with("e+")) && IsDigitAt(rest, 2)) {
      end += 2;
    } else if (const size_t total = is_whole && text.substr(0, end).find('/') == kNone ? TotalLength(rest) : 0) {
      end += total;
    } else if (const size_t unit = UnitLength(rest)) {
      end += unit;
      const bool in_seconds = rest[unit - 1] == 's' && rest.substr(0, unit).find_first_of("nr") == kNone;
      if (in_seconds || !IsAnyAt(text, end, " ") || !IsDigitAt(text, end + 1)) break;
      ++end;
    } else {
      return end + (rest.starts_with('%') ? 1 : rest.starts_with(" %") ? 2 : 0);
    }
  }
  return end;
}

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

void BlankTimestamps(std::string& line) {
  const size_t first_letter = std::ranges::find_if(line, absl::ascii_isalpha) - line.begin();
  for (size_t colon = line.find(':', 8); colon != kNone; colon = line.find(':', colon + 1)) {
    if (!IsDigitAt(line, colon - 2) || !IsDigitAt(line, colon - 1) || !IsDigitAt(line, colon + 1) ||
        !IsAnyAt(line, colon - 3, " t_")) {
      continue;
    }
    size_t start = colon - 3;
    while (start > 0 && IsAnyAt(line, start - 1, "0123456789/.-")) --start;
    const auto marks = std::ranges::count_if(line.substr(start, colon - 3 - start), absl::ascii_ispunct);
    // "04/21" is a date at the head of a line, and a counter after "Epoch".
    if (marks != 2 && !(marks == 1 && colon - 3 - start == 5 && colon < first_letter)) continue;
    size_t end = Skip(line, colon, "0123456789:");
    if (IsAnyAt(line, end, ".,") && IsDigitAt(line, end + 1)) end = Skip(line, end + 1, kDigits);
    line.replace(start, end - start, end - start, ';');
  }
}

}  // namespace lockstep::analysis
