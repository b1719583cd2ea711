#ifndef TRAINERS_LIBRARY_REPLICA_PASS_H_
#define TRAINERS_LIBRARY_REPLICA_PASS_H_

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <optional>
#include <vector>

#include "absl/status/statusor.h"
#include "comm/job.h"
#include "trainers/engine.h"
#include "trainers/loop.h"
#include "trainers/pass.h"

namespace lockstep::trainers {

// One loop of a program over this process's replicas. It weighs their losses, and refuses what would make the result
// depend on the placement.
class ReplicaPass {
 public:
  // `rows` has a column for each of all replicas. The references outlive it, and the step's log loses its earlier
  // losses.
  ReplicaPass(Engine& engine, comm::Job& job, Loop& loop, at::Tensor rows);

  // Goes on to the next replica. After the last, it sets the parameters' gradients and returns false.
  absl::StatusOr<bool> Next();
  absl::Status Backward(const at::Tensor& loss, std::optional<double> given_weight, bool last_batch);

  int64_t replica() const { return pass_.replica(); }
  const at::Tensor& rows() const { return own_rows_; }

 private:
  absl::Status Finish(bool all_unweighted);
  // What the mean over replicas is multiplied by to give the weighted mean.
  absl::StatusOr<double> Correction();

  Engine& engine_;
  comm::Job& job_;
  Loop& loop_;
  Pass pass_;
  const at::Tensor rows_;
  const std::vector<int64_t> parameter_versions_;
  at::Tensor own_rows_;
  bool awaits_backward_ = false;
  bool unweighted_ = true;
};

// Changes when any of `tensors` is written in place or given new memory.
std::vector<int64_t> VersionsOf(const std::vector<models::NamedTensor>& tensors);

}  // namespace lockstep::trainers

#endif  // TRAINERS_LIBRARY_REPLICA_PASS_H_
