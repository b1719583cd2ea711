#include "trainers/checkpoint/trainer_state.h"

#include <ATen/ops/stack.h>

#include <algorithm>
#include <map>

#include "absl/crc/crc32c.h"
#include "absl/strings/str_join.h"
#include "base/status.h"
#include "models/io/weights.h"

namespace lockstep::trainers {

absl::StatusOr<std::string> SaveState(const Trainer& trainer, const Progress& progress, comm::Job& job,
                                      const std::string& run_id) {
  ASSIGN_OR_RETURN(const std::vector<std::string> by_rank,
                   job.Gather(models::SerializeWeights(trainer.ReplicaState())));
  if (job.rank() != 0) return "";
  const models::StoredCopies shared = models::ToStored(trainer.SharedState());
  Checkpoint checkpoint{progress, shared.stored.tensors, run_id};
  for (const std::string& bytes : by_rank) {
    ASSIGN_OR_RETURN(const models::Safetensors buffers, models::ParseSafetensors(bytes));
    checkpoint.tensors.insert(checkpoint.tensors.end(), buffers.tensors.begin(), buffers.tensors.end());
  }
  return Serialize(checkpoint);
}

absl::Status RestoreState(const Checkpoint& checkpoint, Trainer& trainer) {
  std::map<std::string_view, const models::StoredTensor*> by_name;
  for (const models::StoredTensor& stored : checkpoint.tensors) by_name[stored.name] = &stored;
  for (const auto& state : {trainer.SharedState(), trainer.ReplicaState()}) {
    for (const auto& [name, tensor] : state) {
      const auto found = by_name.find(name);
      if (found == by_name.end() && name == "optimizer/skipped_steps") continue;  // Optional in a checkpoint.
      if (found == by_name.end() || tensor.sizes() != at::IntArrayRef(found->second->shape)) {
        return Invalid("the checkpoint does not fit the run's settings: it has no ", name, " of shape [",
                       absl::StrJoin(tensor.sizes(), ", "), "].");
      }
      tensor.detach().copy_(models::ToTensor(*found->second));
    }
  }
  return absl::OkStatus();
}

absl::Status CheckForDrift(const Flat& weights, comm::Job& job) {
  if (job.size() == 1) return absl::OkStatus();
  absl::crc32c_t crc{};
  for (const at::Tensor& flat : weights) crc = absl::ExtendCrc32c(crc, models::BytesOf(flat.cpu()));
  ASSIGN_OR_RETURN(const std::vector<std::string> digests, job.AllGather(absl::StrCat(static_cast<uint32_t>(crc))));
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
      ".\nThat points to faulty memory or a faulty link or plugin. --resume goes on from the last checkpoint."));
}

absl::Status CheckFinite(const Trainer& trainer) {
  std::vector<std::string> names;
  std::vector<at::Tensor> verdicts;
  for (const auto& state : {trainer.SharedState(), trainer.ReplicaState()}) {
    for (const auto& [name, tensor] : state) {
      // Other buffers, such as masks, may be infinite on purpose.
      if (!tensor.requires_grad() && !name.ends_with("running_mean") && !name.ends_with("running_var")) continue;
      names.push_back(name.substr(name.rfind('/') + 1));
      verdicts.push_back(tensor.detach().mul(0).sum().isnan());  // Zero times infinity is NaN.
    }
  }
  const at::Tensor failed = at::stack(verdicts).cpu();
  for (size_t i = 0; i < names.size(); ++i) {
    if (failed.const_data_ptr<bool>()[i]) return absl::OutOfRangeError(names[i] + " became NaN or infinite");
  }
  return absl::OkStatus();
}

}  // namespace lockstep::trainers
