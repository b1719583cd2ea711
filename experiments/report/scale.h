#ifndef EXPERIMENTS_REPORT_SCALE_H_
#define EXPERIMENTS_REPORT_SCALE_H_

#include <vector>

#include "experiments/report/charts.h"

namespace lockstep::report {

// An axis that spans some values with round ticks.
class Scale {
 public:
  static Scale Linear(double low, double high, int most_ticks);
  // Spans the x of the series: exactly and with whole ticks for epochs, and else from zero.
  static Scale OfPositions(const Chart& chart, int most_ticks);
  // Spans the series and what it can of their bands. Logarithmic if the values are positive and far apart.
  static Scale OfValues(const Chart& chart, int most_ticks);

  // From 0 at the low end to 1 at the high end. Values beyond stay at the ends.
  double Place(double value) const;
  const std::vector<double>& ticks() const { return ticks_; }
  bool logarithmic() const { return logarithmic_; }

 private:
  double low_ = 0;
  double high_ = 1;
  bool logarithmic_ = false;
  std::vector<double> ticks_;
};

}  // namespace lockstep::report

#endif  // EXPERIMENTS_REPORT_SCALE_H_
