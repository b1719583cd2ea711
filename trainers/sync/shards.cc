#include "trainers/sync/shards.h"

#include <ATen/ops/zeros.h>

#include <map>

#include "base/status.h"

namespace lockstep::trainers {

std::vector<ShardPart> Shards::PartsOf(int rank) const {
  std::vector<ShardPart> parts;
  std::map<int, int64_t> filled;  // By segment.
  for (const auto& [members, extent] : buckets_) {
    for (const comm::Slice& slice : reduction_.SlicesOf(rank, extent.count)) {
      const int64_t offset = slice.offset, count = slice.count;
      if (count == 0) continue;
      parts.push_back(
          {{extent.segment, extent.offset + offset, count}, {extent.segment, filled[extent.segment], count}});
      filled[extent.segment] += count;
    }
  }
  return parts;
}

Flat Shards::NewShard(int rank) const {
  Flat shard = layout_.Zeros(std::nullopt, at::kMeta);
  std::vector<int64_t> counts(shard.size());
  for (const ShardPart& part : PartsOf(rank)) counts[part.packed.segment] = part.packed.end();
  for (size_t i = 0; i < shard.size(); ++i)
    shard[i] = at::zeros({counts[i]}, shard[i].options().device(layout_.device()));
  return shard;
}

void Shards::Fill(const Flat& shard, const Flat& whole) const {
  for (const ShardPart& part : own_parts()) part.packed.Of(shard).copy_(part.whole.Of(whole));
}

absl::Status Shards::Spread(const Flat& whole) {
  for (const Bucket& bucket : buckets_) RETURN_IF_ERROR(reduction_.Spread(bucket.extent.Of(whole), "the new weights"));
  return absl::OkStatus();
}

// One rank after the other, so that no GPU holds more than two shards.
absl::StatusOr<Flat> Shards::Gather(const Flat& shard) {
  const bool first = collectives_.rank() == 0;
  Flat whole = first ? layout_.Zeros(std::nullopt, at::kCPU) : Flat();
  for (int rank = 0; rank < collectives_.size(); ++rank) {
    const Flat theirs = first && rank > 0 ? NewShard(rank) : shard;
    for (size_t segment = 0; rank > 0 && segment < shard.size(); ++segment) {
      std::vector<comm::Slice> to(collectives_.size()), from(collectives_.size());
      if (collectives_.rank() == rank) to[0].count = shard[segment].numel();
      if (first) from[rank].count = theirs[segment].numel();
      RETURN_IF_ERROR(collectives_.AllToAll(shard[segment], to, theirs[segment], from, "the optimizer's state"));
    }
    RETURN_IF_ERROR(collectives_.Drain());
    if (!first) continue;
    for (const ShardPart& part : PartsOf(rank)) part.whole.Of(whole).copy_(part.packed.Of(theirs));
  }
  return whole;
}

}  // namespace lockstep::trainers
