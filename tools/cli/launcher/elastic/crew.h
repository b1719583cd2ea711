#ifndef TOOLS_CLI_LAUNCHER_ELASTIC_CREW_H_
#define TOOLS_CLI_LAUNCHER_ELASTIC_CREW_H_

#include <chrono>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>

#include "absl/status/statusor.h"
#include "tools/cli/launcher/attempt.h"

namespace lockstep::tools {

// What a node of an elastic run has left. It outlasts the attempts.
struct Resources {
  std::set<int> local_ranks;  // And so GPUs.
  int restarts = 0;           // Of --max-restarts.
  std::string address;        // At which other nodes have reached it.
};

// One attempt of an elastic run on one node. It decides what becomes of each worker that ends.
class Crew {
 public:
  struct Outcome {
    int status = 1;
    bool signalled = false;  // Whether the launcher itself was told to stop.
    bool outage = false;     // Whether the job failed only as a rank or a link was lost.
    bool would_recur = false;
    bool expelled = false;  // Whether the audit has convicted a worker.
    bool saved = false;     // Whether the run has new steps in a checkpoint.
  };

  // The references outlive it. Once `is_moot` holds, workers stop looking for the job. It is told whether any is in
  // one.
  Crew(const LaunchPlan& plan, comm::LaunchEnvironment node, Resources& resources,
       std::function<bool(bool in_job)> is_moot)
      : plan_(plan), node_(std::move(node)), resources_(resources), is_moot_(std::move(is_moot)) {}

  absl::StatusOr<Outcome> Run();

 private:
  struct Worker {
    bool first = false;  // Rank 0.
    bool newcomer = false;
    std::chrono::steady_clock::time_point started = std::chrono::steady_clock::now();
    // What it has reported.
    bool met = false;
    bool withdrew = false;
    bool job_ended = false;
    std::optional<absl::StatusCode> failure;
  };

  bool live() const { return node_.elasticity == comm::Elasticity::kLive; }
  bool leads() const { return node_.rank == 0; }
  absl::Status Start(comm::LaunchEnvironment place, int local_rank, int index);
  void Rejoin(int local_rank);
  void TakeReports();
  void Tend();
  bool Excuses(int local_rank, const Process& process);
  bool ShouldRejoin(const Worker& worker, const Process& process) const;

  const LaunchPlan& plan_;
  const comm::LaunchEnvironment node_;
  Resources& resources_;
  const std::function<bool(bool in_job)> is_moot_;
  std::unique_ptr<Attempt> attempt_;
  std::map<int, Worker> workers_;  // Those that run, by local rank.
  bool over_ = false;              // Whether the job has ended, or is bound to.
  bool finished_ = false;
  std::optional<std::chrono::steady_clock::time_point> ending_since_;
  bool other_failure_ = false;
  std::optional<int> last_status_;
  Outcome outcome_;
};

}  // namespace lockstep::tools

#endif  // TOOLS_CLI_LAUNCHER_ELASTIC_CREW_H_
