#ifndef EXPERIMENTS_REPORT_CHARTS_H_
#define EXPERIMENTS_REPORT_CHARTS_H_

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "experiments/analysis/comparison.h"

// What the charts show, apart from how they are drawn.
namespace lockstep::report {

struct Point {
  double x = 0;
  double y = 0;
  std::optional<analysis::Interval> band;
  std::string place;  // Such as "epoch 3".
  std::string label;
};

struct Series {
  std::string name;
  int style = 0;              // The variant's number, so that it looks the same in all charts.
  std::vector<Point> points;  // Finite, not empty, and thinned to what can be seen.
};

struct Bar {
  std::string name;
  int style = 0;
  double seconds = 0;
  std::optional<double> wait_seconds;  // Part of `seconds`.
  std::string label;
};

// Something that happened at a place along the axis.
struct Mark {
  double x = 0;
  int style = 0;
  std::string label;
};

// Has either series or bars.
struct Chart {
  std::string id;  // Also names its file.
  std::string title;
  std::string x_label;
  bool by_epoch = false;
  bool by_clock = false;
  bool y_in_percent = false;
  std::vector<Series> series;
  std::vector<Bar> bars;
  std::vector<Mark> marks;

  bool empty() const { return series.empty() && bars.empty(); }
};

// Always the same charts, with those of the loss first. One for which the runs have no figures is empty.
std::vector<Chart> ChartsOf(const analysis::Comparison& comparison);

}  // namespace lockstep::report

#endif  // EXPERIMENTS_REPORT_CHARTS_H_
