#ifndef TRAINERS_API_BATCH_ROWS_H_
#define TRAINERS_API_BATCH_ROWS_H_

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <map>

#include "data/sampler.h"
#include "trainers/engine/engine.h"
#include "trainers/optim/schedule.h"

namespace lockstep::trainers {

// Which samples each step's batches have.
class BatchRows {
 public:
  static constexpr int64_t kMostSamples = 1'000'000'000'000'000;

  // `config` outlives it. Under an `open` plan the program chooses the samples, and all row numbers are 0.
  BatchRows(const Config& config, int64_t count, bool open)
      : config_(config), count_(count), plan_(open ? EpochPlan::Open() : PlanOf(config, count)) {}

  const EpochPlan& plan() const { return plan_; }
  // Row numbers, with a column for each replica.
  at::Tensor Of(Position position);
  // No earlier step will be asked for.
  void ForgetBefore(Position position);

 private:
  data::LazyOrder& OrderOf(int64_t epoch);

  const Config& config_;
  const int64_t count_;
  const EpochPlan plan_;
  std::map<int64_t, data::LazyOrder> orders_;  // By epoch.
};

}  // namespace lockstep::trainers

#endif  // TRAINERS_API_BATCH_ROWS_H_
