#ifndef TRAINERS_SYNC_STRATEGY_H_
#define TRAINERS_SYNC_STRATEGY_H_

#include <chrono>
#include <memory>
#include <span>
#include <string_view>

#include "absl/status/status.h"
#include "trainers/device/side_stream.h"
#include "trainers/sync/collectives.h"
#include "trainers/sync/flat_layout.h"
#include "trainers/sync/reduction.h"
#include "trainers/timeline.h"

namespace lockstep::trainers {

// What a strategy works with. All of it outlives the strategy.
struct SyncContext {
  const FlatLayout& layout;
  std::span<const Flat> partials;
  const Flat& mean;
  Collectives& collectives;
  Reduction& reduction;
  SideStream& stream;
  Timeline* timeline;

  std::vector<at::Tensor> PartialsAt(const Extent& extent) const {
    std::vector<at::Tensor> parts;
    for (const Flat& partial : partials) parts.push_back(extent.Of(partial));
    return parts;
  }
};

// Decides when gradients move. Between the first Ready of a step and the end of Finish, the collectives are its own.
// Destroying it in between fails the job.
class Strategy {
 public:
  virtual ~Strategy() = default;
  // A parameter's partial sums are final. Does not wait for any peer. Calls come from one thread at a time.
  virtual void Ready(int parameter) = 0;
  // After all parameters are ready: returns once every mean is written, or on a GPU enqueued on the side stream.
  virtual absl::Status Finish() = 0;
};

// Fixed buckets, each sent in its turn once it is full.
std::unique_ptr<Strategy> NewDdp(const SyncContext& context, int64_t bucket_bytes);

// Every cycle, sends what all ranks have ready.
std::unique_ptr<Strategy> NewHorovod(const SyncContext& context, int64_t fusion_bytes,
                                     std::chrono::duration<double> cycle);

}  // namespace lockstep::trainers

#endif  // TRAINERS_SYNC_STRATEGY_H_
