#include "trainers/api/gather.h"

#include <ATen/ops/cat.h>

#include <algorithm>
#include <map>
#include <string>

#include "absl/strings/str_join.h"
#include "base/packing.h"
#include "base/status.h"

namespace lockstep::trainers {

absl::StatusOr<std::vector<at::Tensor>> GatherReplicas(Engine& engine, comm::Job& job, Position position,
                                                       absl::FunctionRef<at::Tensor(int, uint64_t)> work) {
  ASSIGN_OR_RETURN(const at::Tensor buffers, engine.GatherBuffers());
  RETURN_IF_ERROR(engine.collectives().Drain());
  std::vector<at::Tensor> own;
  Packer outlines;
  for (int turn = 0; turn < engine.replicas().size(); ++turn) {
    const int replica = engine.replicas()[turn];
    engine.BeginTrial(replica, buffers);
    const at::Tensor& rows =
        own.emplace_back(work(replica, engine.SeedOf(position, replica)).to(engine.device()).clone());
    outlines.Add(rows.size(0))
        .AddText(
            absl::StrCat(c10::toString(rows.scalar_type()), " [", absl::StrJoin(rows.sizes().slice(1), ", "), "]"));
  }
  engine.FirstBuffers();

  ASSIGN_OR_RETURN(const std::vector<std::string> by_rank, job.AllGather(outlines.bytes()));
  std::vector<std::vector<int64_t>> counts;
  std::string_view kind;
  int64_t most = 1;
  for (const std::string& message : by_rank) {
    int64_t total = 0;
    counts.emplace_back();
    for (Unpacker outline(message); !outline.empty();) {
      total += counts.back().emplace_back(outline.Take());
      const std::string_view earlier = std::exchange(kind, outline.TakeText());
      if (!earlier.empty() && earlier != kind)
        return job.Agree(Invalid("the replicas' tensors to gather have rows of ", earlier, " and of ", kind, "."));
    }
    most = std::max(most, total);
  }
  const at::Tensor joined = at::cat(own);
  std::vector<int64_t> sizes = joined.sizes().vec();
  sizes[0] = most;
  const at::Tensor padded = joined.new_zeros(sizes);
  padded.narrow(0, 0, joined.size(0)).copy_(joined);
  ASSIGN_OR_RETURN(const at::Tensor stacked,
                   engine.collectives().Stack(padded, "the gathering of the replicas' tensors"));
  RETURN_IF_ERROR(engine.collectives().Drain());
  std::map<int, at::Tensor> by_replica;
  for (int rank = 0; rank < std::ssize(counts); ++rank) {
    for (int64_t first = 0, turn = 0; const int64_t count : counts[rank])
      by_replica[engine.ReplicasOf(rank)[turn++]] = stacked[rank].narrow(0, std::exchange(first, first + count), count);
  }
  std::vector<at::Tensor> all;
  for (const auto& [replica, rows] : by_replica) all.push_back(rows);
  return all;
}

}  // namespace lockstep::trainers
