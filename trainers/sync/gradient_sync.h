#ifndef TRAINERS_SYNC_GRADIENT_SYNC_H_
#define TRAINERS_SYNC_GRADIENT_SYNC_H_

#include <ATen/core/Tensor.h>

#include <chrono>
#include <memory>
#include <vector>

#include "absl/status/status.h"
#include "trainers/sync/accumulator.h"
#include "trainers/sync/strategy.h"

namespace lockstep::trainers {

struct SyncOptions {
  int replicas = 1;
  bool horovod = false;  // Else ddp.
  bool ordered = true;   // Else native.
  bool compress = false;
  int64_t bucket_bytes = 25 << 20;
  int64_t fusion_bytes = 128 << 20;
  std::chrono::duration<double> cycle = std::chrono::milliseconds(1);
  // Off where backward makes collectives of its own, which gradients must not get in between.
  bool overlap = true;
};

// From a run's settings or the library's options, which name these alike.
SyncOptions SyncOptionsOf(const auto& settings, int replicas) {
  return {.replicas = replicas,
          .horovod = settings.strategy == "horovod",
          .ordered = settings.reduction == "ordered",
          .compress = settings.compression == "fp16",
          .bucket_bytes = static_cast<int64_t>(settings.bucket_mb * (1 << 20)),
          .fusion_bytes = static_cast<int64_t>(settings.fusion_threshold_mb * (1 << 20)),
          .cycle = std::chrono::duration<double, std::milli>(settings.cycle_time_ms)};
}

// Averages gradients over all replicas of all processes. A step is Backward for each batch of each of this process's
// replicas in turn, then Finish.
class GradientSync {
 public:
  // The arguments outlive it. `timeline` may be null.
  GradientSync(const FlatLayout& layout, Collectives& collectives, const SyncOptions& options, Timeline* timeline);

  // `weight` scales the gradient, and may be undefined. The last replica's gradients leave as they become ready.
  void Backward(const at::Tensor& loss, const at::Tensor& weight, bool last_batch);
  // Afterwards the current stream may use mean().
  absl::Status Finish();
  // After Finish, on all ranks: flags the parameters that no replica used. Their mean is zeros, but no gradient.
  absl::StatusOr<std::vector<uint8_t>> FindUnused();

  const Flat& mean() const { return accumulator_.mean(); }
  bool used(int parameter) const { return accumulator_.used(parameter); }

 private:
  const FlatLayout& layout_;
  Collectives& collectives_;
  bool overlap_;
  bool in_step_ = false;
  std::vector<int> held_;
  SideStream stream_;
  std::unique_ptr<Reduction> reduction_;
  Accumulator accumulator_;
  std::unique_ptr<Strategy> strategy_;
};

}  // namespace lockstep::trainers

#endif  // TRAINERS_SYNC_GRADIENT_SYNC_H_
