#ifndef COMM_AGENT_ATTEMPT_H_
#define COMM_AGENT_ATTEMPT_H_

#include <functional>
#include <memory>
#include <optional>

#include "absl/status/statusor.h"
#include "comm/agent/launch_plan.h"
#include "comm/agent/mpi_session.h"
#include "comm/agent/signal_queue.h"
#include "comm/agent/supervisor.h"
#include "comm/control/agent_channel.h"
#include "comm/membership/worker_group.h"

namespace lockstep::comm {

// One start of a node's workers. It tells the WorkerGroup what they report and how they end, and does what that says.
class Attempt {
 public:
  // The references outlive it. `node` is what the first worker is told, but for its local rank. Once `job_is_gone`
  // holds, workers stop looking for the job. It is told whether any is in one.
  Attempt(const LaunchPlan& plan, LaunchEnvironment node, Resources& resources,
          std::function<bool(bool in_job)> job_is_gone);

  // Catches stop signals until the attempt is destroyed.
  absl::StatusOr<Outcome> Run();

 private:
  bool elastic() const { return node_.elasticity != Elasticity::kNone; }
  absl::Status Prepare();
  // `index` counts the workers that the attempt begins with.
  absl::Status Start(LaunchEnvironment place, int local_rank, int index);
  void TakeReports();
  void OnTick();
  bool OnExit(int local_rank, const Process& process);
  // Gives other nodes time to notice a failure, and a signal that came with it time to arrive. Returns that, or 0.
  int Pause();

  const LaunchPlan& plan_;
  const LaunchEnvironment node_;
  const Resources& resources_;
  const std::function<bool(bool in_job)> job_is_gone_;
  WorkerGroup workers_;
  std::optional<SignalQueue> signals_;
  std::unique_ptr<MpiSession> mpi_;
  AgentChannel channel_;
  std::optional<Supervisor> supervisor_;
};

}  // namespace lockstep::comm

#endif  // COMM_AGENT_ATTEMPT_H_
