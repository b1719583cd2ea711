#ifndef EXPERIMENTS_REPORT_TEXT_H_
#define EXPERIMENTS_REPORT_TEXT_H_

#include <string>
#include <string_view>

// Keeps what users wrote, such as names, mere text wherever it is shown.
namespace lockstep::report {

// Valid UTF-8 on one line, with a space for each control character.
std::string Printable(std::string_view text);

// Printable, and safe within HTML or SVG, also as an attribute's value.
std::string Escaped(std::string_view text);

// Printable and quoted. An apostrophe keeps a spreadsheet from taking it for a formula.
std::string CsvText(std::string_view text);

// About how many columns of a terminal printable `text` takes.
int WidthOf(std::string_view text);

// Printable, with the end replaced by an ellipsis if it is wider than `width`.
std::string Shortened(std::string_view text, int width);

}  // namespace lockstep::report

#endif  // EXPERIMENTS_REPORT_TEXT_H_
