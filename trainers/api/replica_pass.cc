#include "trainers/api/replica_pass.h"

#include <ATen/ops/full.h>
#include <ATen/ops/full_like.h>

#include <algorithm>
#include <cmath>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_join.h"
#include "base/status.h"

namespace lockstep::trainers {

std::vector<int64_t> VersionsOf(const std::vector<models::NamedTensor>& tensors) {
  std::vector<int64_t> versions;
  for (const auto& [name, tensor] : tensors)
    versions.push_back(tensor._version() + tensor.storage_offset() +
                       reinterpret_cast<intptr_t>(tensor.storage().unsafeGetStorageImpl()));
  return versions;
}

ReplicaPass::ReplicaPass(Engine& engine, Loop& loop, const GradientTrap& trap, Position position, at::Tensor rows)
    : engine_(engine),
      loop_(loop),
      trap_(trap),
      number_(position.pass),
      pass_(engine, position, loop.log(), loop.safeguards()),
      rows_(std::move(rows)),
      parameter_versions_(VersionsOf(engine.model().parameters)) {}

ReplicaPass::~ReplicaPass() {
  if (in_turn_) trap_.Clear();
}

absl::StatusOr<bool> ReplicaPass::Next() {
  if (awaits_backward_) {
    return Invalid("replica ", replica(), " gave no loss.\n",
                   "Each replica needs one backward pass. With a weight of 0, its loss does not count.");
  }
  if (std::exchange(in_turn_, true)) RETURN_IF_ERROR(trap_.CheckUntouched());
  trap_.Clear();
  Votes votes = votes_;
  ASSIGN_OR_RETURN(const bool more, pass_.Next(votes));
  if (!more) {
    in_turn_ = false;
    RETURN_IF_ERROR(Finish(votes));
    return false;
  }
  own_rows_ = rows_.select(1, replica()).clone(at::MemoryFormat::Contiguous);
  awaits_backward_ = true;
  return true;
}

absl::Status ReplicaPass::Backward(const at::Tensor& loss, const std::optional<LazyNumber>& given_weight,
                                   bool last_batch) {
  const double rows = rows_.size(0);
  const auto [weight, unread] = given_weight.value_or(LazyNumber{rows});
  if (!awaits_backward_) {
    return Invalid("replica ", replica(), " has had its backward pass.\n",
                   "Add the losses up, or accumulate all but the last.");
  }
  if (!std::isfinite(weight) || weight < 0)
    return Invalid("a loss's weight must be finite and at least 0, not ", weight, ".");
  if (!loss.defined()) return Invalid("the loss is an undefined tensor.");
  if (loss.numel() != 1)
    return Invalid("the loss must be one number, but has the shape [", absl::StrJoin(loss.sizes(), ", "), "].");
  RETURN_IF_ERROR(trap_.CheckUntouched());
  trap_.Clear();
  const absl::Cleanup set_trap = [this] { trap_.Set(); };
  awaits_backward_ = !last_batch;
  // By the row, so that a loss of the usual weight is not scaled at all.
  const double scale = weight / rows;
  votes_[kUsual] &= scale == 1 && last_batch;
  votes_[kKnown] &= !unread.defined();
  votes_[kWhole] &= weight == std::floor(weight);
  if (weight == 0 && !unread.defined()) {  // A mean of nothing is NaN, and so is 0 times that.
    loop_.log().losses.push_back({.pass = number_, .replica = pass_.replica()});
    engine_.Backward(loss.detach(), {}, last_batch);
    return absl::OkStatus();
  }
  const at::Tensor value = loss.detach().reshape({}).to(engine_.device(), at::kDouble, false, /*copy=*/true);
  loop_.log().losses.push_back({{.unread = value}, {weight, unread}, number_, pass_.replica()});
  const at::Tensor wide = loss.element_size() < 4 ? loss.to(at::kFloat) : loss;
  if (unread.defined()) {
    engine_.DiscardIf(unread.eq(0));
    // A GPU divides exactly only by a tensor.
    engine_.Backward(wide, unread.div(at::full_like(unread, rows)).to(wide.options()).view_as(wide), last_batch);
  } else {
    engine_.Backward(wide, scale == 1 ? at::Tensor() : at::full_like(wide, scale), last_batch);
  }
  return absl::OkStatus();
}

absl::Status ReplicaPass::Finish(const Votes& of_all_ranks) {
  const std::vector<models::NamedTensor>& parameters = engine_.model().parameters;
  const size_t changed =
      std::ranges::mismatch(parameter_versions_, VersionsOf(parameters)).in1 - parameter_versions_.begin();
  if (changed < parameters.size()) {
    return Invalid("the parameter ", parameters[changed].name,
                   " changed inside the loop over replicas, where all must see the same weights.\n",
                   "Change it before or after that loop.");
  }
  if (!of_all_ranks[kUsual]) {
    // An elastic run has read its weights already.
    const bool on_device = !of_all_ranks[kKnown] && of_all_ranks[kWhole] && loop_.safeguards().recovery == nullptr;
    RETURN_IF_ERROR(on_device ? CorrectOnDevice() : CorrectOnHost());
  }
  RETURN_IF_ERROR(engine_.collectives().Guarantee());
  engine_.PublishGradients();
  return absl::OkStatus();
}

absl::Status ReplicaPass::CorrectOnHost() {
  ASSIGN_OR_RETURN(const StepTotals totals, loop_.TotalsOfStep());
  const double total = totals.weight_sum;
  for (const at::Tensor& flat : engine_.gradients()) {
    if (total > 0 && total != rows_.numel()) flat.mul_(rows_.numel() / total);
  }
  return absl::OkStatus();
}

// Whole numbers add up exactly, in any order. The loop checks them when it reads the step's losses.
absl::Status ReplicaPass::CorrectOnDevice() {
  const at::Tensor total = at::full({1}, 0, at::TensorOptions(engine_.device()).dtype(at::kDouble));
  for (const auto& [value, weight, pass, replica] : loop_.log().losses) {
    if (pass == number_) weight.unread.defined() ? total.add_(weight.unread) : total.add_(weight.known);
  }
  RETURN_IF_ERROR(engine_.collectives().AllReduce(total, comm::ReduceOp::kSum, "the sum of the losses' weights"));
  const at::Tensor correction =
      at::full_like(total, rows_.numel()).div_(total.clamp_min(1));  // Without any weight, all gradients are 0.
  for (const at::Tensor& flat : engine_.gradients())
    flat.mul_(flat.scalar_type() == at::kDouble ? correction : correction.to(at::kFloat));
  return absl::OkStatus();
}

}  // namespace lockstep::trainers
