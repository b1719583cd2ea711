#ifndef TRAINERS_API_CLIENT_H_
#define TRAINERS_API_CLIENT_H_

#include <ATen/core/Tensor.h>

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "lockstep/model.h"
#include "trainers/engine/engine.h"
#include "trainers/group.h"

namespace torch::nn {
class Module;
}

// What the faces of the library share.
namespace lockstep::trainers {

// Sets each key to its text, or throws an Error that names the option.
void SetOptions(Config& config, const Facts& options);

// The module's own tensors.
models::Model TensorsOf(const torch::nn::Module& module);
// Moves a module to a device, unless that is the CPU, and returns its tensors there.
using ModulePlacer = std::function<models::Model(at::Device)>;
ModulePlacer PlacerOf(torch::nn::Module& module);

// Throws Error.
std::optional<comm::LaunchEnvironment> DetectLauncherOrThrow();

absl::Status CheckSampleCount(int64_t count, int64_t most);

// An epoch's row numbers, with a column for each replica. Throws Error.
at::Tensor ShardTable(int64_t count, int64_t replicas, uint64_t seed);

// A user's module in a job: its group, its engine, and the turning of a failure into an exception on all ranks.
class Client {
 public:
  // Blocks until all ranks have come, or throws. `face` is the class that errors name. A job that `is_part` has some
  // ranks of another, and may exist beside it.
  Client(std::string face, Config config, std::optional<comm::LaunchEnvironment> environment = DetectLauncherOrThrow(),
         bool is_part = false);

  // Settles the device and the plugin, moves the module there, and gives all ranks rank 0's tensors. The ranks must
  // agree on `facts`.
  absl::Status Adopt(const ModulePlacer& place, Facts facts, const EngineOptions& options);
  // The plugin that `comm` stands for, where this rank would use one of `gpus`.
  absl::StatusOr<std::string> SettlePlugin(const std::string& comm, int gpus) const;
  // The names of the parameters that were frozen at first, and are trainable now.
  std::vector<std::string_view> Thawed() const;
  // Between steps: has the engine take in the parameters that were frozen at first, as long as they are trainable.
  void FollowThaws();
  // Nothing else would average a thawed parameter's gradient, and the ranks would drift apart.
  absl::Status CheckStillFrozen(std::string_view advice) const;

  // An error in `body` fails the job, and its root cause is thrown.
  void Call(absl::FunctionRef<absl::Status()> body);
  // The last call: runs `conclude`, waits for all ranks and leaves the job. `exit_status` is Job::Leave's.
  void Leave(absl::FunctionRef<absl::Status()> conclude, int exit_status = 0);
  // The same for a destructor. It fails the job if an exception is unwinding the stack, and does nothing after Leave.
  void Close(absl::FunctionRef<absl::Status()> conclude) noexcept;

  // Gets the root cause once the job has failed.
  std::function<void(const absl::Status&)> on_failure;
  std::optional<int> gpu;  // The one that Adopt takes, if not this rank's usual one.
  // Adopt connects through this, once the plugin is loaded.
  std::function<absl::Status(Group&)> connect = &Group::Connect;

  Config& config() { return config_; }
  const Config& config() const { return config_; }
  comm::Job& job() const { return *job_; }
  Group& group() { return group_; }
  Engine& engine() { return *engine_; }
  const models::Model& model() const { return model_; }
  at::Device device() const { return group_.device(); }

 private:
  // A launcher gives a process one place in one job.
  struct SoleJob {
    explicit SoleJob(const std::string& face);
    SoleJob(const SoleJob&) = delete;
    ~SoleJob();
  };

  absl::Status Place(const ModulePlacer& place);
  absl::Status Attempt(absl::FunctionRef<absl::Status()> body);
  absl::Status Conclude(absl::FunctionRef<absl::Status()> conclude, int exit_status = 0);

  const std::string face_;
  const std::unique_ptr<const SoleJob> sole_job_;
  const int exceptions_at_start_ = std::uncaught_exceptions();
  Config config_;
  const std::optional<comm::LaunchEnvironment> environment_;
  const std::unique_ptr<comm::Job> job_;
  Group group_;
  models::Model model_;
  std::vector<models::NamedTensor> frozen_;  // At first.
  std::vector<bool> thawed_;                 // Of those, as the engine has them.
  bool in_call_ = false;
  bool closed_ = false;
  std::optional<Engine> engine_;  // Last, as it uses the others until it is destroyed.
};

}  // namespace lockstep::trainers

#endif  // TRAINERS_API_CLIENT_H_
