#ifndef TRAINERS_SYNC_SHARDS_H_
#define TRAINERS_SYNC_SHARDS_H_

#include <cstdint>
#include <vector>

#include "absl/status/statusor.h"
#include "trainers/sync/collectives.h"
#include "trainers/sync/flat_layout.h"
#include "trainers/sync/reduction.h"

namespace lockstep::trainers {

// Some elements of a Flat, and where they lie in a shard: a Flat that holds only one rank's, end to end.
struct ShardPart {
  Extent whole;
  Extent packed;
};

// Divides a Flat's elements among the ranks: each has those whose mean it finishes, which is a slice of each bucket.
class Shards {
 public:
  // The references outlive it. `buckets` are the ones that gradients are sent in.
  Shards(const FlatLayout& layout, std::vector<Bucket> buckets, Collectives& collectives, SlicedReduction& reduction)
      : layout_(layout), buckets_(std::move(buckets)), collectives_(collectives), reduction_(reduction) {}

  std::vector<ShardPart> own_parts() const { return PartsOf(collectives_.rank()); }
  Flat NewShard() const { return NewShard(collectives_.rank()); }
  // Copies this rank's elements of `whole`, which may be on any device.
  void Fill(const Flat& shard, const Flat& whole) const;

  // All ranks make the next two calls.

  // Gives all ranks each one's elements of `whole`.
  absl::Status Spread(const Flat& whole);
  // All ranks' shards as one Flat in rank 0's host memory. The others get nothing.
  absl::StatusOr<Flat> Gather(const Flat& shard);

 private:
  std::vector<ShardPart> PartsOf(int rank) const;
  Flat NewShard(int rank) const;

  const FlatLayout& layout_;
  const std::vector<Bucket> buckets_;
  Collectives& collectives_;
  SlicedReduction& reduction_;
};

}  // namespace lockstep::trainers

#endif  // TRAINERS_SYNC_SHARDS_H_
