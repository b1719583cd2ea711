#include "base/text.h"

#include <unistd.h>

#include <algorithm>
#include <charconv>
#include <cstdio>
#include <numeric>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"

namespace lockstep {
namespace {

size_t EditDistance(std::string_view a, std::string_view b) {
  std::vector<size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : a) {
    size_t diagonal = row[0]++;
    for (size_t j = 1; j <= b.size(); ++j) {
      const size_t replaced = diagonal + (absl::ascii_tolower(letter) != absl::ascii_tolower(b[j - 1]) ? 1 : 0);
      diagonal = row[j];
      row[j] = std::min({replaced, row[j] + 1, row[j - 1] + 1});
    }
  }
  return row.back();
}

void Print(std::string_view label, std::string_view message) {
  const std::string indented = absl::StrReplaceAll(message, {{"\n", "\n" + std::string(label.size(), ' ')}});
  // On a terminal, first wipe the progress bar.
  const std::string line = absl::StrCat(isatty(STDERR_FILENO) ? "\r\033[K" : "", label, indented, "\n");
  fflush(stdout);
  fwrite(line.data(), 1, line.size(), stderr);
}

}  // namespace

std::string DidYouMean(std::string_view word, std::span<const std::string> choices) {
  const std::string* nearest = nullptr;
  size_t least = std::max<size_t>(2, word.size() / 3) + 1;
  for (const std::string& choice : choices) {
    size_t distance = EditDistance(word, choice);
    if (word.size() >= 4 && choice.find(word) != std::string::npos) distance = std::min<size_t>(distance, 2);
    if (distance < least) least = distance, nearest = &choice;
  }
  return nearest == nullptr ? "" : absl::StrCat(" Did you mean '", *nearest, "'?");
}

std::string ExactText(double value) {
  char text[32];
  return {text, std::to_chars(text, text + sizeof(text), value).ptr};
}

std::string ShellQuoted(std::string_view word) {
  const auto plain = [](char c) {
    return absl::ascii_isalnum(c) || std::string_view("%+,-./:=@_").find(c) != std::string_view::npos;
  };
  if (!word.empty() && std::ranges::all_of(word, plain)) return std::string(word);
  return absl::StrCat("'", absl::StrReplaceAll(word, {{"'", "'\\''"}}), "'");
}

std::string Counted(long long count, std::string_view singular, std::string_view plural) {
  if (count == 1) return absl::StrCat("1 ", singular);
  return plural.empty() ? absl::StrCat(count, " ", singular, "s") : absl::StrCat(count, " ", plural);
}

void PrintError(std::string_view message) { Print("error: ", message); }
void PrintWarning(std::string_view message) { Print("warning: ", message); }
void PrintNote(std::string_view message) { Print("note: ", message); }

}  // namespace lockstep
