#include "trainers/library/replica_pass.h"

#include <ATen/ops/full_like.h>

#include <algorithm>
#include <cmath>

#include "absl/strings/str_join.h"
#include "base/status.h"

namespace lockstep::trainers {

std::vector<int64_t> VersionsOf(const std::vector<models::NamedTensor>& tensors) {
  std::vector<int64_t> versions;
  for (const auto& [name, tensor] : tensors)
    versions.push_back(tensor._version() + reinterpret_cast<intptr_t>(tensor.const_data_ptr()));
  return versions;
}

ReplicaPass::ReplicaPass(Engine& engine, comm::Job& job, Loop& loop, at::Tensor rows)
    : engine_(engine),
      job_(job),
      loop_(loop),
      pass_(engine, loop.position(), loop.log(), loop.safeguards()),
      rows_(std::move(rows)),
      parameter_versions_(VersionsOf(engine.model().parameters)) {}

absl::StatusOr<bool> ReplicaPass::Next() {
  if (awaits_backward_) {
    return Invalid("replica ", replica(), " gave no loss.\n",
                   "Each replica needs one backward pass. With a weight of 0, its loss does not count.");
  }
  // A vote spares the exchange of weights. On a GPU it would make the host wait, which the exchange does not.
  std::vector<uint8_t> all_unweighted;
  if (engine_.device().is_cpu()) all_unweighted.push_back(unweighted_);
  ASSIGN_OR_RETURN(const bool more, pass_.Next(all_unweighted));
  if (!more) {
    RETURN_IF_ERROR(Finish(std::ranges::count(all_unweighted, 1) > 0));
    return false;
  }
  own_rows_ = rows_.select(1, replica()).clone(at::MemoryFormat::Contiguous);
  awaits_backward_ = true;
  return true;
}

absl::Status ReplicaPass::Backward(const at::Tensor& loss, std::optional<double> given_weight, bool last_batch) {
  const double weight = given_weight.value_or(rows_.size(0));
  if (!awaits_backward_) {
    return Invalid("replica ", replica(), " has had its backward pass.\n",
                   "Add the losses up, or accumulate all but the last.");
  }
  if (!std::isfinite(weight) || weight < 0)
    return Invalid("a loss's weight must be finite and at least 0, not ", weight, ".");
  if (!loss.defined()) return Invalid("the loss is an undefined tensor.");
  if (loss.numel() != 1)
    return Invalid("the loss must be one number, but has the shape [", absl::StrJoin(loss.sizes(), ", "), "].");
  awaits_backward_ = !last_batch;
  // By the row, so that a loss of the usual weight is not scaled at all.
  const double scale = weight / rows_.size(0);
  unweighted_ &= scale == 1 && last_batch;
  if (weight == 0) {  // A mean of nothing is NaN, and so is 0 times that.
    engine_.Backward(loss.detach(), {}, last_batch);
    return absl::OkStatus();
  }
  loop_.log().losses.push_back(
      {loss.detach().reshape({}).to(engine_.device(), at::kDouble, false, /*copy=*/true), weight});
  const at::Tensor wide = loss.element_size() < 4 ? loss.to(at::kFloat) : loss;
  engine_.Backward(wide, scale == 1 ? at::Tensor() : at::full_like(wide, scale), last_batch);
  return absl::OkStatus();
}

absl::Status ReplicaPass::Finish(bool all_unweighted) {
  const std::vector<models::NamedTensor>& parameters = engine_.model().parameters;
  const size_t changed =
      std::ranges::mismatch(parameter_versions_, VersionsOf(parameters)).in1 - parameter_versions_.begin();
  if (changed < parameters.size()) {
    return Invalid("the parameter ", parameters[changed].name,
                   " changed inside the loop over replicas, where all must see the same weights.\n",
                   "Change it before or after that loop.");
  }
  if (!all_unweighted) {
    double correction = 1;
    RETURN_IF_ERROR(loop_.Persist([&] {
      ASSIGN_OR_RETURN(correction, Correction());
      return absl::OkStatus();
    }));
    for (const at::Tensor& flat : engine_.gradients()) {
      if (correction != 1) flat.mul_(correction);
    }
  }
  engine_.PublishGradients();
  return absl::OkStatus();
}

absl::StatusOr<double> ReplicaPass::Correction() {
  Packer own;
  for (const StepLog::Loss& loss : loop_.log().losses) own.Add(loss.weight);
  ASSIGN_OR_RETURN(const std::string sum, job_.Combine(own.bytes(), [](const std::vector<std::string>& messages) {
    double total = 0;
    for (const std::string& message : messages) {
      for (Unpacker weights(message); !weights.empty();) total += weights.Take();
    }
    return Packer().Add(total).bytes();
  }));
  const double total = Unpacker(sum).Take();
  if (total > 0) return rows_.numel() / total;
  return job_.Agree(
      Invalid("all of a step's losses have the weight 0, so it has no mean.\nLeave such samples out of the data."));
}

}  // namespace lockstep::trainers
