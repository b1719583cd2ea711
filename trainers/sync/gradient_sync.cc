#include "trainers/sync/gradient_sync.h"

#include "base/status.h"

namespace lockstep::trainers {
namespace {

// On the CPU, launches cost nothing, and a gradient is best taken while it is in the cache.
int64_t IntakeBytes(const FlatLayout& layout, const SyncOptions& options) {
  constexpr int64_t kBetweenCycles = 4 << 20;
  return layout.device().is_cpu() ? 0 : options.horovod ? kBetweenCycles : options.bucket_bytes;
}

}  // namespace

GradientSync::GradientSync(const FlatLayout& layout, Collectives& collectives, const SyncOptions& options,
                           Timeline* timeline)
    : layout_(layout),
      collectives_(collectives),
      overlap_(options.overlap),
      stream_(layout.device()),
      reduction_(options.ordered
                     ? NewOrderedReduction(collectives, options.replicas)
                     : NewNativeReduction(collectives, options.replicas, /*divide_first=*/!options.horovod)),
      accumulator_(
          layout, reduction_->local_walk(), options.compress,
          [this](int parameter) { overlap_ ? strategy_->Ready(parameter) : held_.push_back(parameter); },
          IntakeBytes(layout, options)) {
  const SyncContext context{layout,  accumulator_.partials(), accumulator_.mean(), collectives, *reduction_, stream_,
                            timeline};
  strategy_ = options.horovod ? NewHorovod(context, options.fusion_bytes, options.cycle)
                              : NewDdp(context, options.bucket_bytes);
}

void GradientSync::Backward(const at::Tensor& loss, const at::Tensor& weight, bool last_batch) {
  if (!std::exchange(in_step_, true)) stream_.BeginStep();
  accumulator_.Backward(loss, weight, last_batch);
}

absl::Status GradientSync::Finish() {
  in_step_ = false;
  for (const int parameter : held_) strategy_->Ready(parameter);
  held_.clear();
  RETURN_IF_ERROR(strategy_->Finish());
  stream_.Join();
  return absl::OkStatus();
}

absl::StatusOr<std::vector<uint8_t>> GradientSync::FindUnused() {
  std::vector<uint8_t> unused;
  for (int i = 0; i < layout_.size(); ++i) unused.push_back(!used(i));
  RETURN_IF_ERROR(collectives_.Intersect(unused, "the search for unused parameters"));
  return unused;
}

}  // namespace lockstep::trainers
