#include "experiments/report/text.h"

#include <algorithm>
#include <clocale>
#include <cwchar>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "boost/locale/encoding_utf.hpp"

namespace lockstep::report {
namespace {

using boost::locale::conv::utf_to_utf;

std::u32string PrintableLetters(std::string_view text) {
  std::u32string letters = utf_to_utf<char32_t>(text.data(), text.data() + text.size());
  std::ranges::replace_if(
      letters, [](char32_t c) { return c < 0x20 || (c >= 0x7f && c < 0xa0) || c == 0xfffe || c == 0xffff; }, U' ');
  return letters;
}

// In columns of a terminal, whatever the user's locale. A letter that the C library doesn't know takes one.
int WidthOf(char32_t c) {
  static const auto utf8 = newlocale(LC_CTYPE_MASK, "C.UTF-8", nullptr);
  const auto users = uselocale(utf8);
  const int width = wcwidth(static_cast<wchar_t>(c));
  uselocale(users);
  return width < 0 ? 1 : width;
}

}  // namespace

std::string Printable(std::string_view text) { return utf_to_utf<char>(PrintableLetters(text)); }

std::string Escaped(std::string_view text) {
  return absl::StrReplaceAll(Printable(text),
                             {{"&", "&amp;"}, {"<", "&lt;"}, {">", "&gt;"}, {"\"", "&quot;"}, {"'", "&#39;"}});
}

std::string CsvText(std::string_view text) {
  const std::string plain = Printable(text);
  const bool like_formula = plain.find_first_of("=+-@") == plain.find_first_not_of(' ') && !plain.empty();
  return absl::StrCat("\"", like_formula ? "'" : "", absl::StrReplaceAll(plain, {{"\"", "\"\""}}), "\"");
}

int WidthOf(std::string_view text) {
  int width = 0;
  for (const char32_t c : PrintableLetters(text)) width += WidthOf(c);
  return width;
}

std::string Shortened(std::string_view text, int width) {
  if (WidthOf(text) <= width) return Printable(text);
  std::u32string kept;
  for (const char32_t c : PrintableLetters(text)) {
    width -= WidthOf(c);
    if (width < 1) break;
    kept.push_back(c);
  }
  return utf_to_utf<char>(kept) + "…";
}

}  // namespace lockstep::report
