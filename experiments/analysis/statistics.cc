#include "experiments/analysis/statistics.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>
#include <ranges>
#include <vector>

#include "boost/math/distributions/students_t.hpp"

namespace lockstep::analysis {
namespace {

namespace policies = boost::math::policies;

// Values so large that their squares overflow give NaN, and with it no verdict, instead of an exception.
using Student = boost::math::students_t_distribution<
    double, policies::policy<policies::domain_error<policies::ignore_error>, policies::promote_double<false>,
                             policies::overflow_error<policies::ignore_error>>>;

// The t that is exceeded with probability `tail`.
double CriticalValue(double tail, double degrees_of_freedom) { return -quantile(Student(degrees_of_freedom), tail); }

// The chance of an estimate at least `distance` above the truth.
double TailBeyond(double distance, const Difference& difference) {
  if (difference.standard_error == 0) return distance > 0 ? 0 : distance < 0 ? 1 : 0.5;
  return cdf(Student(difference.degrees_of_freedom), -distance / difference.standard_error);
}

double Mean(std::span<const double> values) {
  // Equal values keep every digit.
  if (std::ranges::count(values, values.front()) == std::ssize(values)) return values.front();
  return std::accumulate(values.begin(), values.end(), 0.0) / static_cast<double>(values.size());
}

double VarianceOfMean(std::span<const double> values) {
  const double mean = Mean(values);
  const auto count = static_cast<double>(values.size());
  double squares = 0;
  for (const double value : values) squares += (value - mean) * (value - mean);
  return squares / (count - 1) / count;
}

}  // namespace

Estimate EstimateMean(std::span<const double> values) {
  Estimate estimate = {.mean = Mean(values), .count = static_cast<int>(values.size())};
  if (estimate.count < 2 || !std::isfinite(estimate.mean)) return estimate;
  thread_local std::map<int, double> critical_values;  // A long log asks for the same one at every epoch.
  const auto [critical, is_new] = critical_values.try_emplace(estimate.count);
  if (is_new) critical->second = CriticalValue(0.025, estimate.count - 1);
  const double reach = critical->second * std::sqrt(VarianceOfMean(values));
  if (std::isfinite(reach)) estimate.interval = {estimate.mean - reach, estimate.mean + reach};
  return estimate;
}

Difference Difference::Paired(std::span<const double> a, std::span<const double> b) {
  std::vector<double> gaps(a.size());
  std::ranges::transform(b, a, gaps.begin(), std::minus());
  const int count = static_cast<int>(gaps.size());
  return {Mean(gaps), std::sqrt(VarianceOfMean(gaps)), count - 1.0, count};
}

Difference Difference::Welch(std::span<const double> a, std::span<const double> b) {
  const double variance = VarianceOfMean(a) + VarianceOfMean(b);
  const double share = variance > 0 ? VarianceOfMean(a) / variance : 0.5;
  const double degrees = 1 / (share * share / static_cast<double>(a.size() - 1) +
                              (1 - share) * (1 - share) / static_cast<double>(b.size() - 1));
  return {Mean(b) - Mean(a), std::sqrt(variance), degrees, static_cast<int>(std::min(a.size(), b.size()))};
}

Interval Difference::IntervalAt(double alpha) const {
  const double reach = CriticalValue(alpha / 2, degrees_of_freedom) * standard_error;
  return {mean - reach, mean + reach};
}

double Difference::PValue() const { return 2 * TailBeyond(std::abs(mean), *this); }

double Difference::EquivalencePValue(Interval margin) const {
  return std::max(TailBeyond(mean - margin.low, *this), TailBeyond(margin.high - mean, *this));
}

std::optional<int> Difference::CountNeeded(Interval margin, double alpha, int most) const {
  const double room = std::min(mean - margin.low, margin.high - mean);
  const auto too_few = [&](int more) {
    const double degrees = degrees_of_freedom * (more - 1) / (count - 1);
    const double error = standard_error * std::sqrt(static_cast<double>(count) / more);
    const double power = CriticalValue(0.2, degrees);
    return !(std::abs(mean) > (CriticalValue(alpha / 2, degrees) + power) * error) &&
           !(room > (CriticalValue(alpha, degrees) + power) * error);
  };
  if (count >= most || too_few(most)) return std::nullopt;
  return *std::ranges::partition_point(std::views::iota(count + 1, most + 1), too_few);
}

}  // namespace lockstep::analysis
