#ifndef TRAINERS_SYNC_STRATEGY_H_
#define TRAINERS_SYNC_STRATEGY_H_

#include <memory>
#include <span>
#include <string_view>

#include "absl/status/status.h"
#include "trainers/device/side_stream.h"
#include "trainers/settings/choices.h"
#include "trainers/settings/config.h"
#include "trainers/sync/collectives.h"
#include "trainers/sync/flat_layout.h"
#include "trainers/sync/reduction.h"
#include "trainers/sync/timeline.h"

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

// A value of the setting `strategy`. Each file in strategies/ adds one to Choices<StrategyKind>.
struct StrategyKind {
  std::unique_ptr<Strategy> (*make)(const SyncContext& context, const Config& config);
  // How many bytes of gradients a GPU takes in at once.
  int64_t (*intake_bytes)(const Config& config);
  bool shares_buffers = false;        // Whether all replicas get replica 0's after each step.
  bool divides_first = false;         // Under the native reduction, before the sum.
  bool broadcasts_optimizer = false;  // At the start.
};

inline const StrategyKind& StrategyOf(const Config& config) { return Choices<StrategyKind>::Get(config.strategy); }

inline int64_t BytesOfMib(double mib) { return static_cast<int64_t>(mib * (1 << 20)); }

}  // namespace lockstep::trainers

#endif  // TRAINERS_SYNC_STRATEGY_H_
