#include "trainers/sync/gradient_sync.h"

#include "base/status.h"
#include "trainers/sync/arithmetic.h"

namespace lockstep::trainers {

GradientSync::GradientSync(const FlatLayout& layout, Collectives& collectives, const Config& config, Timeline* timeline,
                           Flat mean)
    : overlap_(!config.sync_batchnorm),
      stream_(layout.device()),
      reduction_(config.reduction == "ordered"
                     ? NewOrderedReduction(collectives, config.replicas)
                     : NewNativeReduction(collectives, config.replicas, StrategyOf(config).divides_first)),
      accumulator_(
          layout, reduction_->local_walk(), config.compression == "fp16",
          [this](int parameter) { overlap_ ? strategy_->Ready(parameter) : held_.push_back(parameter); },
          // On the CPU, launches cost nothing, and a gradient is best taken while it is in the cache.
          layout.device().is_cpu() ? 0 : StrategyOf(config).intake_bytes(config), std::move(mean)),
      strategy_(StrategyOf(config).make(
          {layout, accumulator_.partials(), accumulator_.mean(), collectives, *reduction_, stream_, timeline},
          config)) {}

void GradientSync::Backward(const at::Tensor& loss, const at::Tensor& weight, bool last_batch) {
  if (!std::exchange(in_step_, true)) stream_.BeginStep();
  const OnTrainingThread training;
  accumulator_.Backward(loss, weight, last_batch);
}

absl::Status GradientSync::Finish() {
  in_step_ = false;
  const OnTrainingThread training;
  for (const int parameter : held_) strategy_->Ready(parameter);
  held_.clear();
  RETURN_IF_ERROR(strategy_->Finish());
  stream_.Join();
  return absl::OkStatus();
}

void GradientSync::Abandon() {
  strategy_.reset();
  stream_.BeginStep();
  stream_.Join();
}

}  // namespace lockstep::trainers
