#ifndef EXPERIMENTS_ANALYSIS_STATISTICS_H_
#define EXPERIMENTS_ANALYSIS_STATISTICS_H_

#include <optional>
#include <span>

// Student's t and what follows from it.
namespace lockstep::analysis {

struct Interval {
  double low = 0;
  double high = 0;
};

struct Estimate {
  double mean = 0;
  std::optional<Interval> interval;  // 95%. It takes two finite values.
  int count = 0;
};

// `values` must not be empty.
Estimate EstimateMean(std::span<const double> values);

// The mean of `b` less the mean of `a`, from at least two finite values on each side.
struct Difference {
  static Difference Paired(std::span<const double> a, std::span<const double> b);
  static Difference Welch(std::span<const double> a, std::span<const double> b);

  // Misses the true difference with probability `alpha`.
  Interval IntervalAt(double alpha) const;

  // Two-sided, against no difference.
  double PValue() const;

  // Against a difference outside `margin`: the larger of two one-sided tests.
  double EquivalencePValue(Interval margin) const;

  // The sample size at which, were the difference and the scatter as seen, one of the two tests would succeed at level
  // `alpha` four times in five. Nothing if that is more than `most`.
  std::optional<int> CountNeeded(Interval margin, double alpha, int most) const;

  double mean = 0;
  double standard_error = 0;
  double degrees_of_freedom = 1;
  int count = 0;  // Of the smaller side.
};

}  // namespace lockstep::analysis

#endif  // EXPERIMENTS_ANALYSIS_STATISTICS_H_
