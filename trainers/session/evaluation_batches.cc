#include "trainers/session/evaluation_batches.h"

#include <algorithm>

#include "base/packing.h"
#include "base/status.h"

namespace lockstep::trainers {

absl::StatusOr<std::vector<std::string>> TestEachBatch(int64_t count, int64_t batch_size, comm::Job& job,
                                                       absl::FunctionRef<std::string(BatchRange)> test) {
  const int64_t batches = (count - 1) / batch_size + 1;
  // A newcomer has nobody to share them with yet.
  const int rank = job.joining() ? 0 : job.rank(), size = job.joining() ? 1 : job.size();
  Packer own;
  for (int64_t index = rank; index < batches; index += size)
    own.AddText(test({index * batch_size, std::min(batch_size, count - index * batch_size)}));
  ASSIGN_OR_RETURN(const std::vector<std::string> messages, job.AllGather(own.bytes()));
  std::vector<Unpacker> by_rank(messages.end() - size, messages.end());
  std::vector<std::string> results;
  for (int64_t index = 0; index < batches; ++index) results.emplace_back(by_rank[index % size].TakeText());
  return results;
}

}  // namespace lockstep::trainers
