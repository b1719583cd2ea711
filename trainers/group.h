#ifndef TRAINERS_GROUP_H_
#define TRAINERS_GROUP_H_

#include <map>
#include <optional>
#include <string>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "comm/job.h"
#include "comm/plugin.h"
#include "trainers/device/gpus.h"
#include "trainers/record/record.h"
#include "trainers/settings/config.h"
#include "trainers/sync/collectives.h"

namespace lockstep::trainers {

using Facts = std::map<std::string, std::string>;

// What all ranks of a run must have alike: its builds, and its settings without each host's own paths.
Facts SharedFacts(const Config& config);

// Who takes part in a job: its ranks, and this one's device and plugin. All ranks make each call.
class Group {
 public:
  // `job` outlives it.
  explicit Group(comm::Job& job) : job_(job) {}

  // Each rank runs `stage`, and all return the first failure.
  absl::Status OnAll(absl::FunctionRef<absl::Status()> stage);
  // The same for what only rank 0 does, such as work on the run folder. Its errors name no rank.
  absl::Status OnFirst(absl::FunctionRef<absl::Status()> stage);

  // Takes a GPU, if the device is cuda, and loads the plugin. Neither setting is "auto". Sends nothing. Without
  // `gpu_index`, the GPU is the local rank's.
  absl::Status Prepare(const Config& config, const GpuSurvey& survey, const CudaBuild& build,
                       std::optional<int> gpu_index = std::nullopt);
  // Writes who computes with what into `summary`. Its `portable` is this rank's before, and the job's after.
  // Returns a note if ranks may round differently, or nothing.
  absl::StatusOr<std::string> Describe(const Config& config, Summary& summary);
  // Again after each regrouping. collectives() stays the same object.
  absl::Status Connect();

  comm::Job& job() const { return job_; }
  bool first() const { return job_.rank() == 0; }
  at::Device device() const { return device_; }
  // Such as "cuda:1 (Tesla V100, cuDNN 91002, GPU-0a1b…)".
  std::string DeviceName() const;
  // Names this rank's GPU, which it can't share with another, or is empty.
  std::string GpuId() const;
  // Whether ranks may come and go. MPI's can't.
  bool live() const { return job_.environment().elasticity == comm::Elasticity::kLive && plugin().launcher.empty(); }
  const comm::PluginInfo& plugin() const { return plugin_->info(); }
  Collectives& collectives() { return *collectives_; }

 private:
  bool plugin_on_gpu() const { return device_.is_cuda() && plugin().cuda_memory; }
  absl::Status CheckSafeguards(const Config& config) const;

  comm::Job& job_;
  at::Device device_ = at::kCPU;
  std::string device_kind_, gpu_uuid_;
  std::optional<comm::Plugin> plugin_;
  std::optional<Collectives> collectives_;
};

}  // namespace lockstep::trainers

#endif  // TRAINERS_GROUP_H_
