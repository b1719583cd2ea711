// A small program for launcher_test: it starts its own workers, as `lockstep train` does, and they act out a scene.
//   test_worker SCENE [FLAG=VALUE...]      with the cluster flags, and comm, timeout and interface
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <cstdio>
#include <string>

#include "absl/strings/str_split.h"
#include "base/status.h"
#include "comm/agent/agent.h"
#include "comm/agent/signal_queue.h"
#include "comm/job.h"
#include "tools/cli/launcher/cluster_flags.h"

namespace lockstep::tools {
namespace {

std::atomic<int> received_signal = 0;

// Sums over the ranks until the scene ends.
absl::StatusOr<int> Act(const std::string& scene, int restarts, comm::Job& job, const comm::Plugin& plugin) {
  for (const int number : kStopSignals) signal(number, [](int received) { received_signal = received; });
  ASSIGN_OR_RETURN(comm::Communicator * communicator, job.Connect(plugin));
  const bool last = job.rank() == job.size() - 1;
  for (int step = 1;; ++step) {
    int values[] = {job.rank() + 1, last ? received_signal.load() : 0};
    RETURN_IF_ERROR(communicator->AllReduce({values, 2, comm::DataType::kInt32}, comm::ReduceOp::kSum, {.label = "x"}));
    if (step == 1 && job.rank() == 0) {
      printf("sum %d over %s, terminal %d\n", values[0], job.interface().c_str(), isatty(STDOUT_FILENO));
      fflush(stdout);
    }
    if (scene == "sum" || restarts > 0) return 0;
    if (scene == "stop" && values[1] != 0) return 128 + values[1];
    if (scene == "refuse" && last) return Invalid("bad input.");
    if ((scene == "die" || scene == "save") && last) raise(SIGKILL);
    if (scene == "die-first" && job.rank() == 0) raise(SIGKILL);
    if (scene == "freeze" && last) raise(SIGSTOP);
    if (scene == "freeze-all") raise(SIGSTOP);
    usleep(20000);
  }
}

absl::StatusOr<int> Run(const Arguments& arguments) {
  ASSIGN_OR_RETURN(const comm::Cluster cluster, ParseCluster(arguments));
  ASSIGN_OR_RETURN(const auto environment, WorkerEnvironment(cluster));
  ASSIGN_OR_RETURN(const comm::Plugin plugin, comm::Plugin::Load(arguments.Last("comm").value_or("mpi")));
  const std::string& scene = arguments.argv.at(1);
  const comm::JobOptions options{.interface = arguments.Last("interface").value_or(""),
                                 .timeout = std::chrono::seconds(std::stoi(arguments.Last("timeout").value_or("60"))),
                                 .grace = std::chrono::seconds(scene == "save" ? 60 : 3)};
  if (!environment) {
    return comm::LaunchWorkers({.cluster = cluster,
                                .processes = cluster.nproc_per_node.value_or(2),
                                .argv = arguments.argv,
                                .mpirun = plugin.info().launcher,
                                .job_options = options,
                                .users_program = scene == "save"});
  }
  if (scene == "freeze-early" && environment->rank == 0) raise(SIGSTOP);
  if (scene == "die-early" && environment->rank == environment->size - 1 && environment->restarts == 0) raise(SIGKILL);
  ASSIGN_OR_RETURN(const auto job, comm::Job::Join(environment, options));
  absl::StatusOr<int> result = Act(scene, environment->restarts, *job, plugin);
  if (scene == "save" && !result.ok()) {
    sleep(10);
    puts("saved");
  }
  RETURN_IF_ERROR(result.ok() ? job->Leave() : job->Fail(result.status()));
  return result;
}

}  // namespace
}  // namespace lockstep::tools

int main(int argc, char** argv) {
  lockstep::tools::Arguments arguments{.argv = {argv, argv + argc}};
  for (const std::string& word : arguments.argv) {
    const std::pair<std::string, std::string> flag = absl::StrSplit(word, '=');
    arguments.flags[flag.first].push_back(flag.second);
  }
  const absl::StatusOr<int> status = lockstep::tools::Run(arguments);
  lockstep::comm::PrintErrorOnce(status.status());
  return status.value_or(absl::IsInvalidArgument(status.status()) ? lockstep::comm::kExitDoNotRestart : 1);
}
