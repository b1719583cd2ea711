#include "experiments/report/svg.h"

#include <algorithm>
#include <cmath>

#include "absl/strings/str_cat.h"
#include "absl/strings/substitute.h"
#include "experiments/analysis/number_text.h"
#include "experiments/report/assets.h"
#include "experiments/report/scale.h"
#include "experiments/report/text.h"

namespace lockstep::report {
namespace {

using absl::StrAppend;
using absl::SubstituteAndAppend;
using analysis::Brief;

constexpr int kFileWidth = 760;
constexpr int kColours = 7;           // As in chart.css.
constexpr double kLetterWidth = 7.6;  // Generous, as the reader's font is unknown.
constexpr double kDigitWidth = 9.5;
constexpr double kLineHeight = 20;
constexpr double kSwatchWidth = 34;
constexpr size_t kMostMarkers = 20;

double Pixel(double position) { return std::round(position * 10) / 10; }

std::string StyleOf(int style) {
  constexpr std::string_view kDashes[] = {"none", "8 6", "2 5", "12 4 2 4", "4 9"};
  return absl::Substitute(R"(class="series c$0" stroke-dasharray="$1")", style % kColours,
                          kDashes[style % std::size(kDashes)]);
}

// A circle, a square, a diamond, a triangle, a cross and a plus.
std::string Marker(int style, double x, double y) {
  constexpr std::string_view kShapes[] = {"m-5.5 0a5.5 5.5 0 1 0 11 0a5.5 5.5 0 1 0-11 0",
                                          "m-3-3h6v6h-6z",
                                          "m0-5 5 5-5 5-5-5z",
                                          "m0-5 4.5 8h-9z",
                                          "m-4-4 8 8m0-8-8 8",
                                          "m-5 0h10m-5-5v10"};
  return absl::Substitute(R"(<path class="marker" d="M$0 $1$2"/>)", Pixel(x), Pixel(y),
                          kShapes[style % std::size(kShapes)]);
}

std::string Swatch(int style, double x, double y) {
  return absl::Substitute(R"(<g $0><path class="line" d="M$1 $2h$3"/>$4</g>)", StyleOf(style), Pixel(x), Pixel(y),
                          kSwatchWidth, Marker(style, x + kSwatchWidth / 2, y));
}

// Draws from the top down, and so learns the height.
class Drawing {
 public:
  Drawing(const Chart& chart, int width, bool is_file)
      : chart_(chart), width_(width), is_file_(is_file), edge_(is_file ? 16 : 1), y_(edge_) {
    if (is_file) Text("title", edge_, (y_ += 28) - 12, chart.title);
    chart.bars.empty() ? DrawLines() : DrawBars();
  }

  std::string Svg() const {
    const double height = std::ceil(y_ + edge_);
    const std::string own = !is_file_
                                ? ">"
                                : absl::Substitute(R"( xmlns="http://www.w3.org/2000/svg" width="$0" height="$1">)"
                                                   R"(<style>$2</style><rect class="paper" width="$0" height="$1"/>)",
                                                   width_, height, kChartCss);
    return absl::Substitute(R"(<svg class="chart" viewBox="0 0 $0 $1" role="img" aria-label="$2"$3$4</svg>)", width_,
                            height, Escaped(chart_.title), own, svg_);
  }

 private:
  bool narrow() const { return width_ < 500; }
  double X(double place) const { return Pixel(left_ + place * (right_ - left_)); }
  double Y(double place) const { return Pixel(bottom_ - place * (bottom_ - top_)); }

  void Text(std::string_view kind, double x, double y, std::string_view text) {
    SubstituteAndAppend(&svg_, R"(<text class="$0" x="$1" y="$2">$3</text>)", kind, Pixel(x), Pixel(y), Escaped(text));
  }

  void DrawLegend() {
    double x = edge_;
    for (const Series& series : chart_.series) {
      const std::string name =
          Shortened(series.name, static_cast<int>((width_ - 2 * edge_ - kSwatchWidth - 8) / kLetterWidth));
      const double width = kSwatchWidth + 8 + kLetterWidth * WidthOf(name);
      if (x > edge_ && x + width > width_ - edge_) x = edge_, y_ += kLineHeight;
      svg_ += Swatch(series.style, x, y_ + 9);
      Text("name", x + kSwatchWidth + 8, y_ + 13, name);
      x += width + 14;
    }
    y_ += kLineHeight + 12;
  }

  void DrawXAxis(const Scale& scale, std::string_view label) {
    SubstituteAndAppend(&svg_, R"(<path class="axis" d="M$0 $1H$2"/>)", X(0), bottom_, X(1));
    for (const double tick : scale.ticks()) {
      SubstituteAndAppend(&svg_, R"(<path class="axis" d="M$0 $1v4"/>)", X(scale.Place(tick)), bottom_);
      Text("middle", X(scale.Place(tick)), bottom_ + 18, Brief(tick));
    }
    Text("middle", X(0.5), bottom_ + 37, label);
    y_ = bottom_ + 42;
  }

  void MarkEarlyEpochs(const Scale& across) {
    const double from = X(across.Place(1));
    const double to = X(across.Place(analysis::kEarlyEpochs));
    if (to <= from) return;
    SubstituteAndAppend(&svg_, R"(<rect class="early" x="$0" y="$1" width="$2" height="$3"/>)", from, top_,
                        Pixel(to - from), bottom_ - top_);
    const bool fits = to - from > 120;
    Text(fits ? "end" : "start", fits ? to - 6 : to + 6, top_ + 15, "first five epochs");
  }

  void DrawLines() {
    DrawLegend();
    const Scale up = Scale::OfValues(chart_, 7);
    const Scale across = Scale::OfPositions(chart_, narrow() ? 6 : 11);
    const auto tick_text = [&](double tick) { return Brief(tick) + (chart_.y_in_percent ? "%" : ""); };
    int letters = 0;
    for (const double tick : up.ticks()) letters = std::max(letters, WidthOf(tick_text(tick)));
    left_ = edge_ + 10 + kDigitWidth * letters, right_ = width_ - edge_ - 14;
    top_ = y_, bottom_ = top_ + (narrow() ? 220 : 290);

    if (chart_.by_epoch && !chart_.y_in_percent) MarkEarlyEpochs(across);
    for (const double tick : up.ticks()) {
      SubstituteAndAppend(&svg_, R"(<path class="grid" d="M$0 $1H$2"/>)", X(0), Y(up.Place(tick)), X(1));
      Text("end", left_ - 8, Y(up.Place(tick)) + 4, tick_text(tick));
    }
    DrawXAxis(across, chart_.x_label + (up.logarithmic() ? " (values on a logarithmic scale)" : ""));
    for (const Series& series : chart_.series) DrawSeries(series, across, up);
    for (const Mark& mark : chart_.marks) {
      // The axis may begin at the end of the first epoch.
      SubstituteAndAppend(&svg_, R"(<path class="line change c$0" d="M$1 $2v-12"><title>$3</title></path>)",
                          mark.style % kColours, X(std::clamp(across.Place(mark.x), 0.0, 1.0)), bottom_,
                          Escaped(mark.label));
    }
  }

  void DrawSeries(const Series& series, const Scale& across, const Scale& up) {
    std::string line, band_top, band_bottom, points;
    const size_t stride = (series.points.size() + kMostMarkers - 1) / kMostMarkers;
    for (size_t i = 0; i < series.points.size(); ++i) {
      const Point& point = series.points[i];
      const double x = X(across.Place(point.x));
      const double y = Y(up.Place(point.y));
      StrAppend(&line, x, ",", y, " ");
      if (point.band) {
        StrAppend(&band_top, x, ",", Y(up.Place(point.band->high)), " ");
        band_bottom.insert(0, absl::StrCat(x, ",", Y(up.Place(point.band->low)), " "));
      }
      if (i % stride == 0) points += Marker(series.style, x, y);
      // A page's script shows the values. A file has only the browser's own tooltips.
      SubstituteAndAppend(&points, R"(<circle class="point" cx="$0" cy="$1" r="7")", x, y);
      SubstituteAndAppend(&points,
                          is_file_ ? "><title>$2, $0: $1</title></circle>" : R"( data-place="$0" data-value="$1"/>)",
                          point.place, Escaped(point.label), Escaped(series.name));
    }
    SubstituteAndAppend(&svg_, R"(<g $0 data-name="$1">)", StyleOf(series.style), Escaped(series.name));
    if (!band_top.empty())
      SubstituteAndAppend(&svg_, R"(<polygon class="band" points="$0$1"/>)", band_top, band_bottom);
    SubstituteAndAppend(&svg_, "<polyline class=\"line\" points=\"$0\"/>$1</g>\n", line, points);
  }

  void DrawBar(const Bar& bar, const Scale& across) {
    const int room = static_cast<int>((right_ - left_) / kLetterWidth) - WidthOf(bar.label) - 1;
    Text("name", left_, y_ + 12, Shortened(bar.name, room));
    Text("end", right_, y_ + 12, bar.label);
    const double split = X(across.Place(bar.seconds - bar.wait_seconds.value_or(0)));
    SubstituteAndAppend(
        &svg_,
        R"(<g class="c$0"><title>$1: $2</title><rect class="busy" x="$3" y="$4" width="$5" height="16"/>)"
        R"(<rect class="waiting" x="$6" y="$7" width="$8" height="15"/></g>)",
        bar.style % kColours, Escaped(bar.name), Escaped(bar.label), X(0), y_ + 18, Pixel(split - X(0)), split,
        y_ + 18.5, Pixel(X(across.Place(bar.seconds)) - split));
    y_ += 46;
  }

  void DrawBars() {
    left_ = edge_ + 4, right_ = width_ - edge_ - 14;
    if (std::ranges::any_of(chart_.bars, [](const Bar& bar) { return bar.wait_seconds.has_value(); })) {
      SubstituteAndAppend(&svg_,
                          R"(<g class="key"><rect class="busy" x="$0" y="$2" width="14" height="12"/>)"
                          R"(<rect class="waiting" x="$1" y="$2" width="14" height="12"/></g>)",
                          left_, left_ + 110, y_ + 3);
      Text("start", left_ + 20, y_ + 13, "computing");
      Text("start", left_ + 130, y_ + 13, "waiting for communication");
      y_ += kLineHeight + 12;
    }
    const Scale across = Scale::Linear(0, std::ranges::max(chart_.bars, {}, &Bar::seconds).seconds, narrow() ? 6 : 11);
    for (const Bar& bar : chart_.bars) DrawBar(bar, across);
    bottom_ = y_;
    DrawXAxis(across, chart_.x_label);
  }

  const Chart& chart_;
  const int width_;
  const bool is_file_;
  const double edge_;
  double y_;
  double left_ = 0, right_ = 0, top_ = 0, bottom_ = 0;  // Of the area within the axes.
  std::string svg_;
};

}  // namespace

std::string InlineSvg(const Chart& chart, int width) { return Drawing(chart, width, false).Svg(); }

std::string SvgFile(const Chart& chart) { return Drawing(chart, kFileWidth, true).Svg() + "\n"; }

std::string InlineSwatch(int style) {
  return absl::Substitute(R"(<svg class="swatch" viewBox="0 0 $0 14" aria-hidden="true">$1</svg>)", kSwatchWidth,
                          Swatch(style, 0, 7));
}

}  // namespace lockstep::report
