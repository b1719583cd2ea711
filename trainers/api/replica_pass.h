#ifndef TRAINERS_API_REPLICA_PASS_H_
#define TRAINERS_API_REPLICA_PASS_H_

#include <ATen/core/Tensor.h>

#include <array>
#include <cstdint>
#include <optional>
#include <vector>

#include "absl/status/statusor.h"
#include "trainers/api/turn_guards.h"
#include "trainers/engine/engine.h"
#include "trainers/engine/pass.h"
#include "trainers/session/loop.h"

namespace lockstep::trainers {

// One loop of a program over this process's replicas. It weighs their losses, and refuses what would make the result
// depend on the placement.
class ReplicaPass {
 public:
  // `rows` has a column for each of all replicas. The references outlive it.
  ReplicaPass(Engine& engine, Loop& loop, const GradientTrap& trap, Position position, at::Tensor rows);
  ReplicaPass(const ReplicaPass&) = delete;
  ~ReplicaPass();

  // Goes on to the next replica. After the last, it sets the parameters' gradients and returns false.
  absl::StatusOr<bool> Next();
  // An unread weight is a whole number, as a double on the engine's device.
  absl::Status Backward(const at::Tensor& loss, const std::optional<LazyNumber>& given_weight, bool last_batch);

  int64_t replica() const { return pass_.replica(); }
  bool counts() const { return pass_.counts(); }
  const at::Tensor& rows() const { return own_rows_; }

 private:
  // What may hold for all of a step's weights.
  enum Vote { kUsual, kKnown, kWhole, kVotes };
  using Votes = std::array<uint8_t, kVotes>;

  absl::Status Finish(const Votes& of_all_ranks);
  // These turn the mean over replicas into the weighted mean, to the same bits.
  absl::Status CorrectOnHost();
  absl::Status CorrectOnDevice();

  Engine& engine_;
  Loop& loop_;
  const GradientTrap& trap_;
  const int number_;
  Pass pass_;
  const at::Tensor rows_;
  const std::vector<int64_t> parameter_versions_;
  at::Tensor own_rows_;
  bool awaits_backward_ = false;
  bool in_turn_ = false;
  Votes votes_ = {1, 1, 1};
};

// Changes when any of `tensors` is written in place or given new memory.
std::vector<int64_t> VersionsOf(const std::vector<models::NamedTensor>& tensors);

}  // namespace lockstep::trainers

#endif  // TRAINERS_API_REPLICA_PASS_H_
