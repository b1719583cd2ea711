#include "experiments/report/scale.h"

#include <algorithm>
#include <cmath>

namespace lockstep::report {
namespace {

constexpr double kLargest = 1e300;
constexpr double kRangeForLogarithm = 20;

// 1, 2 or 5 times a power of ten.
double RoundStep(double range, int most_ticks) {
  const double least = range / (most_ticks - 1);
  const double power = std::pow(10, std::floor(std::log10(least)));
  for (const double factor : {1, 2, 5}) {
    if (factor * power >= least) return factor * power;
  }
  return 10 * power;
}

analysis::Interval RangeOf(const Chart& chart, double Point::* coordinate) {
  analysis::Interval range = {kLargest, -kLargest};
  for (const Series& series : chart.series) {
    for (const Point& point : series.points) {
      const double value = std::clamp(point.*coordinate, -kLargest, kLargest);
      range = {std::min(range.low, value), std::max(range.high, value)};
    }
  }
  return range;
}

}  // namespace

Scale Scale::Linear(double low, double high, int most_ticks) {
  if (high - low <= 1e-5 * std::abs(high) + 1 / kLargest) {
    const double room = std::abs(high) < 1e-100 ? 1 : std::abs(high) / 10;
    low -= low == 0 ? 0 : room, high += room;
  }
  const double step = RoundStep(high - low, most_ticks);
  const double first = std::floor(low / step);
  const int count = static_cast<int>(std::ceil(high / step) - first);
  Scale scale;
  for (int i = 0; i <= count; ++i) scale.ticks_.push_back((first + i) * step);
  scale.low_ = scale.ticks_.front(), scale.high_ = scale.ticks_.back();
  return scale;
}

Scale Scale::OfPositions(const Chart& chart, int most_ticks) {
  const auto [low, high] = RangeOf(chart, &Point::x);
  if (!chart.by_epoch) return Linear(0, high, most_ticks);
  Scale scale;
  const double room = low == high ? 0.5 : 0.025 * (high - low);
  scale.low_ = low - room, scale.high_ = high + room;
  const auto step = static_cast<int64_t>(RoundStep(std::max<double>(high - low, most_ticks - 1), most_ticks));
  for (auto tick = (static_cast<int64_t>(low) + step - 1) / step * step; tick <= static_cast<int64_t>(high);
       tick += step) {
    scale.ticks_.push_back(static_cast<double>(tick));
  }
  return scale;
}

Scale Scale::OfValues(const Chart& chart, int most_ticks) {
  const auto [low, high] = RangeOf(chart, &Point::y);
  if (!chart.y_in_percent && low > 1 / kLargest && high > kRangeForLogarithm * low) {
    Scale scale;
    scale.logarithmic_ = true;
    scale.low_ = std::log10(low / 1.2), scale.high_ = std::log10(high * 1.2);
    const int stride = 1 + static_cast<int>(scale.high_ - scale.low_) / most_ticks;
    for (int power = static_cast<int>(std::floor(scale.low_)); power <= scale.high_; power += stride) {
      for (const double factor : {1, 2, 5}) {
        const double place = power + std::log10(factor);
        const bool shown = factor == 1 || scale.high_ - scale.low_ < 3;
        if (shown && place >= scale.low_ && place <= scale.high_) scale.ticks_.push_back(factor * std::pow(10, power));
      }
    }
    return scale;
  }
  // With two or three seeds a band can be so wide that showing all of it would flatten the curves.
  const double room = (high - low) / 4;
  analysis::Interval range = {low, high};
  for (const Series& series : chart.series) {
    for (const Point& point : series.points) {
      if (!point.band) continue;
      range.low = std::min(range.low, std::max({point.band->low, low - room, low >= 0 ? 0 : -kLargest}));
      range.high = std::max(range.high, std::min({point.band->high, high + room, chart.y_in_percent ? 100 : kLargest}));
    }
  }
  return Linear(range.low, range.high, most_ticks);
}

double Scale::Place(double value) const {
  if (logarithmic_) value = value > 0 ? std::log10(value) : low_;
  return std::clamp((value - low_) / (high_ - low_), 0.0, 1.0);
}

}  // namespace lockstep::report
