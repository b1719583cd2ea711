#include "trainers/checkpoint/state.h"

#include <ATen/ops/stack.h>

#include <algorithm>
#include <map>

#include "absl/strings/str_join.h"
#include "base/status.h"
#include "models/io/weights.h"
#include "trainers/sync/checksum.h"

namespace lockstep::trainers {

std::vector<models::NamedTensor> WithPrefix(std::string_view prefix, std::vector<models::NamedTensor> tensors) {
  for (models::NamedTensor& named : tensors) named.name.insert(0, prefix);
  return tensors;
}

absl::Status SaveState(const Engine& engine, std::span<const models::NamedTensor> other_state, comm::Job& job,
                       absl::FunctionRef<absl::Status(std::vector<models::StoredTensor>)> write) {
  ASSIGN_OR_RETURN(const std::vector<std::string> by_rank, job.Gather(models::SerializeWeights(engine.ReplicaState())));
  if (job.rank() != 0) return absl::OkStatus();
  std::vector<models::NamedTensor> state = WithPrefix("model/", engine.model().parameters);
  state.insert(state.end(), other_state.begin(), other_state.end());
  const models::StoredCopies shared = models::ToStored(state);
  std::vector<models::StoredTensor> tensors = shared.stored.tensors;
  for (const std::string& bytes : by_rank) {
    ASSIGN_OR_RETURN(const models::Safetensors buffers, models::ParseSafetensors(bytes));
    tensors.insert(tensors.end(), buffers.tensors.begin(), buffers.tensors.end());
  }
  return write(std::move(tensors));
}

absl::StatusOr<Progress> RestoreState(std::string file, int64_t epochs, Engine& engine, Group& group,
                                      absl::FunctionRef<absl::Status(const Checkpoint&)> restore_other_state) {
  Progress progress;
  ASSIGN_OR_RETURN(file, group.job().BroadcastState(std::move(file)));
  if (file.empty()) return progress;
  RETURN_IF_ERROR(group.OnAll([&] {
    ASSIGN_OR_RETURN(const Checkpoint checkpoint, ParseCheckpoint(file));
    progress = checkpoint.progress;
    if (progress.epochs_done + (progress.epoch_steps > 0 ? 1 : 0) > epochs)
      return Invalid("can't resume with epochs = ", epochs, ": the run is past that, at step ", progress.steps_done,
                     ".");
    RETURN_IF_ERROR(RestoreTensors(checkpoint, WithPrefix("model/", engine.model().parameters)));
    RETURN_IF_ERROR(RestoreTensors(checkpoint, engine.ReplicaState()));
    return restore_other_state(checkpoint);
  }));
  RETURN_IF_ERROR(engine.LoadBuffers());
  return progress;
}

absl::Status RestoreTensors(const Checkpoint& checkpoint, std::span<const models::NamedTensor> tensors) {
  std::map<std::string_view, const models::StoredTensor*> by_name;
  for (const models::StoredTensor& stored : checkpoint.tensors) by_name[stored.name] = &stored;
  for (const auto& [name, tensor] : tensors) {
    const auto found = by_name.find(name);
    if (found == by_name.end() && name == "optimizer/skipped_steps") continue;  // Optional in a checkpoint.
    if (found == by_name.end() || tensor.sizes() != at::IntArrayRef(found->second->shape)) {
      return Invalid("the checkpoint does not fit the run's settings: it has no ", name, " of shape [",
                     absl::StrJoin(tensor.sizes(), ", "), "].");
    }
    tensor.detach().copy_(models::ToTensor(*found->second));
  }
  return absl::OkStatus();
}

absl::Status CheckForDrift(const Engine& engine, comm::Job& job) {
  if (job.size() == 1) return absl::OkStatus();
  uint32_t crc = 0;
  for (const auto& [name, parameter] : engine.model().parameters) crc = Checksum(parameter, crc);
  ASSIGN_OR_RETURN(const std::vector<std::string> digests, job.AllGather(absl::StrCat(crc)));
  std::map<std::string, int> votes;
  for (const std::string& digest : digests) ++votes[digest];
  if (votes.size() == 1) return absl::OkStatus();
  const auto usual = std::ranges::max_element(digests, {}, [&](const std::string& digest) { return votes[digest]; });
  std::vector<std::string> drifted;
  for (int rank = 0; rank < job.size(); ++rank) {
    if (digests[rank] != *usual) drifted.push_back(absl::StrCat("rank ", rank, " (", job.hosts()[rank], ")"));
  }
  return absl::DataLossError(absl::StrCat(
      "the weights of ", absl::StrJoin(drifted, ", "), " have drifted from those of rank ", usual - digests.begin(),
      ".\nThat points to faulty memory, a faulty link or plugin, or a program whose ranks update their weights "
      "differently. The last checkpoint is not affected."));
}

absl::Status CheckFinite(const Engine& engine) {
  std::vector<std::string> names;
  std::vector<at::Tensor> verdicts;
  for (const auto& state : {engine.model().parameters, engine.ReplicaState()}) {
    for (const auto& [name, tensor] : state) {
      // Other buffers, such as masks, may be infinite on purpose.
      if (!tensor.requires_grad() && !name.ends_with("running_mean") && !name.ends_with("running_var")) continue;
      names.push_back(name.substr(name.rfind('/') + 1));
      verdicts.push_back(tensor.detach().mul(0).sum().isnan());  // Zero times infinity is NaN.
    }
  }
  if (verdicts.empty()) return absl::OkStatus();
  const at::Tensor failed = at::stack(verdicts).cpu();
  for (size_t i = 0; i < names.size(); ++i) {
    if (failed.const_data_ptr<bool>()[i]) return absl::OutOfRangeError(names[i] + " became NaN or infinite");
  }
  return absl::OkStatus();
}

}  // namespace lockstep::trainers
