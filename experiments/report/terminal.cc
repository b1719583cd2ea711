#include "experiments/report/terminal.h"

#include <algorithm>
#include <cmath>
#include <span>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "experiments/analysis/number_text.h"
#include "experiments/report/charts.h"
#include "experiments/report/scale.h"
#include "experiments/report/tables.h"
#include "experiments/report/text.h"

namespace lockstep::report {
namespace {

using analysis::Comparison;
using analysis::VariantResult;

constexpr int kLineWidth = 100;
constexpr int kLongestName = 40;
constexpr int kPlotColumns = 61;
constexpr int kPlotRows = 13;
constexpr int kTickWidth = 8;

std::string Spaces(int count) { return std::string(std::max(count, 0), ' '); }
std::string RightAligned(std::string_view text, int width) { return absl::StrCat(Spaces(width - WidthOf(text)), text); }
std::string LeftAligned(std::string_view text, int width) { return absl::StrCat(text, Spaces(width - WidthOf(text))); }

char LetterOf(size_t variant) { return static_cast<char>('a' + variant % 26); }

// Marks each epoch with the variant's letter, or a star where several meet, and joins them with dots.
void Trace(const Series& series, const Scale& across, const Scale& up, std::vector<std::string>& grid) {
  const auto column_of = [&](const Point& point) { return std::lround(across.Place(point.x) * (kPlotColumns - 1)); };
  const auto cell = [&](int64_t column, double height) -> char& {
    return grid[std::lround((1 - height) * (kPlotRows - 1))][column];
  };
  const char letter = LetterOf(series.style);
  const Point* previous = &series.points.front();
  for (const Point& point : series.points) {
    const int64_t from = column_of(*previous);
    const int64_t to = column_of(point);
    for (int64_t column = from + 1; column < to; ++column) {
      const double part = static_cast<double>(column - from) / static_cast<double>(to - from);
      char& between = cell(column, std::lerp(up.Place(previous->y), up.Place(point.y), part));
      if (between == ' ') between = '.';
    }
    char& mark = cell(to, up.Place(point.y));
    mark = mark == ' ' || mark == '.' || mark == letter ? letter : '*';
    previous = &point;
  }
}

std::string Plot(const Chart& chart) {
  if (chart.empty()) return "";
  const Scale across = Scale::OfPositions(chart, 11);
  const Scale up = Scale::OfValues(chart, 5);
  std::vector<std::string> grid(kPlotRows, Spaces(kPlotColumns));
  for (const Series& series : chart.series) Trace(series, across, up, grid);

  std::vector<std::string> labels(kPlotRows);
  for (const double tick : up.ticks())
    labels[std::lround((1 - up.Place(tick)) * (kPlotRows - 1))] = analysis::Brief(tick);
  std::string text = absl::StrCat(chart.title, up.logarithmic() ? ", on a logarithmic scale" : "",
                                  chart.series.size() > 1 ? " (* where variants meet)\n" : "\n");
  for (int row = 0; row < kPlotRows; ++row) {
    absl::StrAppend(&text, RightAligned(labels[row], kTickWidth), " |", absl::StripTrailingAsciiWhitespace(grid[row]),
                    "\n");
  }
  std::string ticks;
  for (const double tick : across.ticks()) {
    const int column = static_cast<int>(std::lround(across.Place(tick) * (kPlotColumns - 1)));
    if (column > WidthOf(ticks) || ticks.empty()) ticks = LeftAligned(ticks, column) + analysis::Brief(tick);
  }
  return absl::StrCat(text, Spaces(kTickWidth), " +", std::string(kPlotColumns, '-'), "\n", Spaces(kTickWidth + 2),
                      ticks, "\n");
}

std::string TableText(const Comparison& comparison, const Table& table) {
  std::vector<std::string> lines = {table.title};
  for (const VariantResult& result : comparison.results) {
    lines.push_back(std::string{' ', LetterOf(lines.size() - 1), ' '} + Shortened(result.variant.name, kLongestName));
  }
  const auto widest = [](const std::vector<std::string>& texts) {
    return WidthOf(std::ranges::max(texts, {}, WidthOf));
  };
  const int name_width = widest(lines);
  for (std::string& line : lines) line = LeftAligned(line, name_width);
  for (const TableColumn& column : table.columns) {
    const int width = 2 + std::max(WidthOf(column.heading), widest(column.cells));
    lines.front() += RightAligned(column.heading, width);
    for (size_t row = 0; row < column.cells.size(); ++row) lines[row + 1] += RightAligned(column.cells[row], width);
  }
  return absl::StrCat("\n", absl::StrJoin(lines, "\n"), "\n");
}

// `text` after `label`, broken into lines that start below each other.
std::string Labelled(std::string_view label, std::string_view text) {
  constexpr int kIndent = 14;
  if (text.empty()) return "";
  std::string lines;
  std::string line = LeftAligned(absl::StrCat("  ", label), kIndent);
  const std::string printable = Printable(text);
  for (const std::string_view word : absl::StrSplit(printable, ' ')) {
    if (WidthOf(line) > kIndent && WidthOf(line) + 1 + WidthOf(word) > kLineWidth) {
      absl::StrAppend(&lines, std::exchange(line, Spaces(kIndent)), "\n");
    }
    absl::StrAppend(&line, " ", word);
  }
  return absl::StrCat(lines, line, "\n");
}

std::string VerdictText(std::string_view subject, const analysis::Verdict& verdict) {
  return Labelled(subject, absl::StrCat(NameOf(verdict.outcome), ". ", verdict.explanation));
}

}  // namespace

std::string TerminalReport(const Comparison& comparison) {
  std::string text = Plot(ChartsOf(comparison)[comparison.criteria.by_step ? 0 : 1]);
  for (const Table& table : TablesOf(comparison)) text += TableText(comparison, table);
  for (const VariantResult& result : std::span(comparison.results).subspan(1)) {
    absl::StrAppend(
        &text, "\n", Printable(result.variant.name), " against ", Printable(comparison.results.front().variant.name),
        "\n", VerdictText("convergence:", result.verdicts->convergence), VerdictText("time:", result.verdicts->time),
        Labelled("note:", absl::StrJoin(RemarksOn(comparison, result), " ")),
        Labelled("unfair?", absl::StrJoin(result.unfairness, " ")));
  }
  if (!comparison.notes.empty()) absl::StrAppend(&text, "\n", Labelled("note:", absl::StrJoin(comparison.notes, " ")));
  return text;
}

}  // namespace lockstep::report
