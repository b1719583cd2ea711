#ifndef EXPERIMENTS_LOGS_SETTLING_H_
#define EXPERIMENTS_LOGS_SETTLING_H_

#include <cmath>

namespace lockstep::analysis {

// Tells a running mean from the losses of steps, which a log often prints alike. Within an epoch, the losses of steps
// keep jumping about as much, while the k-th value of a running mean moves by a k-th of that.
class Settling {
 public:
  void Add(double value) {
    const double k = ++count_;
    if (count_ > 1) {
      const double move = value - previous_;
      moves_ += std::abs(move), scaled_moves_ += k * std::abs(move), log_scales_ += std::log(k);
      if (previous_ + k * move < 0) ++impossible_;
    }
    previous_ = value;
  }

  // The logarithm of how much likelier the values are as a running mean, if moves have a Laplace distribution.
  double evidence() const {
    const double odds = log_scales_ - (count_ - 1) * std::log(scaled_moves_ / moves_);
    return std::isfinite(odds) ? odds : 0;
  }

  // The values that a running mean could reach only by a loss below zero.
  int impossible() const { return impossible_; }

 private:
  int count_ = 0;
  int impossible_ = 0;
  double previous_ = 0;
  double moves_ = 0;
  double scaled_moves_ = 0;
  double log_scales_ = 0;
};

}  // namespace lockstep::analysis

#endif  // EXPERIMENTS_LOGS_SETTLING_H_
