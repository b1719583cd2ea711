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

std::vector<models::NamedTensor> OwnState(Engine& engine, std::vector<models::NamedTensor> other_state,
                                          const comm::Job& job) {
  std::vector<models::NamedTensor> state;
  if (job.rank() == 0 || engine.sharding() != Sharding::kNone)
    state = WithPrefix("model/", engine.HeldParameters(/*only_own=*/true));
  std::ranges::move(other_state, std::back_inserter(state));
  return state;
}

absl::StatusOr<std::vector<models::NamedTensor>> CollectState(Engine& engine,
                                                              std::vector<models::NamedTensor> other_state,
                                                              comm::Job& job) {
  ASSIGN_OR_RETURN(const std::vector<std::string> by_rank, job.Gather(models::SerializeWeights(engine.ReplicaState())));
  std::vector<models::NamedTensor> state = OwnState(engine, std::move(other_state), job);
  for (const std::string& bytes : by_rank) {
    ASSIGN_OR_RETURN(const models::Safetensors buffers, models::ParseSafetensors(bytes));
    for (const models::StoredTensor& buffer : buffers.tensors) state.push_back({buffer.name, models::ToTensor(buffer)});
  }
  return state;
}

bool IsPastTheEnd(const Progress& progress, const Config& config) {
  return progress.epochs_done + (progress.epoch_steps > 0 ? 1 : 0) > config.epochs ||
         (config.max_steps > 0 && progress.steps_done > config.max_steps);
}

absl::StatusOr<Progress> RestoreState(std::optional<Checkpoint> checkpoint, const Config& config, Engine& engine,
                                      comm::Job& job, const StateRestorer& restore_other_state) {
  ASSIGN_OR_RETURN(const std::optional<CheckpointReader> reader, CheckpointReader::Share(std::move(checkpoint), job));
  if (!reader) return Progress();
  const Progress& progress = reader->progress();
  if (IsPastTheEnd(progress, config)) {
    const bool by_steps = config.max_steps > 0 && progress.steps_done > config.max_steps;
    return job.Agree(Invalid("can't resume with ",
                             by_steps ? "max_steps = " : "epochs = ", by_steps ? config.max_steps : config.epochs,
                             ": the run is past that, at step ", progress.steps_done, "."));
  }
  RETURN_IF_ERROR(reader->Fill("model/", WithPrefix("model/", engine.HeldParameters())));
  RETURN_IF_ERROR(reader->Fill("replica/", engine.ReplicaState()));
  RETURN_IF_ERROR(restore_other_state(*reader));
  RETURN_IF_ERROR(engine.LoadBuffers());
  return progress;
}

uint32_t ChecksumOfParameters(Engine& engine) {
  uint32_t crc = 0;
  for (const auto& [name, parameter] : engine.HeldParameters()) crc = QuickChecksum(parameter, crc);
  return crc;
}

absl::Status CheckForDrift(Engine& engine, comm::Job& job) {
  if (job.size() == 1 || engine.sharding() == Sharding::kParameters) return absl::OkStatus();
  ASSIGN_OR_RETURN(const std::vector<std::string> digests, job.AllGather(absl::StrCat(ChecksumOfParameters(engine))));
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

absl::Status CheckFinite(Engine& engine) {
  std::vector<std::string> names;
  std::vector<at::Tensor> verdicts;
  for (const auto& state : {engine.HeldParameters(), engine.ReplicaState()}) {
    for (const auto& [name, tensor] : state) {
      // Other buffers, such as masks, may be infinite on purpose.
      if (!tensor.requires_grad() && !name.ends_with("running_mean") && !name.ends_with("running_var")) continue;
      if (tensor.numel() == 0) continue;
      names.push_back(name.substr(name.rfind('/') + 1));
      const auto [least, most] = tensor.detach().aminmax();       // Either is NaN if any value is.
      verdicts.push_back(least.mul(0).add(most.mul(0)).isnan());  // Zero times infinity is NaN.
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
