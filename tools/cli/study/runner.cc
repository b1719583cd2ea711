#include "tools/cli/study/runner.h"

#include <fcntl.h>
#include <sys/mman.h>

#include <algorithm>
#include <cstdio>

#include "absl/strings/str_split.h"
#include "base/files.h"
#include "base/status.h"
#include "base/text.h"
#include "comm/agent/process.h"
#include "comm/agent/signal_queue.h"
#include "experiments/config/config_file.h"
#include "experiments/report/text.h"
#include "experiments/run/run_record.h"
#include "experiments/study/folder.h"

namespace lockstep::tools {
namespace {

using study::PlannedRun;
using study::Progress;

constexpr char kSeparator = '\0';

class Runner {
 public:
  Runner(comm::Job& peers, const RunnerOptions& options, comm::Pipe pipe)
      : peers_(peers), options_(options), signals_(std::move(pipe)) {}

  absl::StatusOr<RunnerOutcome> Run(const std::vector<PlannedRun>& plan) {
    RunnerOutcome outcome;
    for (size_t i = 0; i < plan.size() && outcome.stop_signal == 0; ++i) {
      ASSIGN_OR_RETURN(const std::string orders,
                       peers_.Broadcast(first() ? OrdersFor(plan[i], i + 1, plan.size()) : ""));
      if (orders.empty()) continue;
      const absl::StatusOr<int> status = plan[i].program.command.empty()
                                             ? Train(plan[i], absl::StrSplit(orders, kSeparator))
                                             : RunProgram(plan[i], orders);
      if (!status.ok()) return peers_.Fail(status.status());
      // This also keeps the next run from beginning while a rank is still in this one.
      ASSIGN_OR_RETURN(const std::vector<std::string> results, peers_.AllGather(absl::StrCat(*status)));
      ASSIGN_OR_RETURN(outcome.stop_signal, AnyStopSignal());
      if (std::ranges::count(results, "0") == std::ssize(results)) continue;
      outcome.failed.push_back(plan[i].folder);
      outcome.all_refused &= std::ranges::count(results, "2") > 0;
    }
    return outcome;
  }

 private:
  bool first() const { return peers_.rank() == 0; }

  // Announces a run, and returns the flags that begin or resume it, or a program's folder, or nothing if it has
  // finished.
  std::string OrdersFor(const PlannedRun& run, size_t number, size_t count) const {
    const Progress progress = study::ProgressOf(options_.folder, run);
    const std::string folder = options_.folder / run.folder;
    const char* remark = progress == Progress::kFinished ? ": finished earlier"
                         : progress == Progress::kBegun  ? ": resuming"
                                                         : "";
    printf("[%zu/%zu] %s, seed %lld%s\n", number, count, report::Printable(run.config.name).c_str(),
           static_cast<long long>(run.config.seed), remark);
    fflush(stdout);
    if (progress == Progress::kFinished) return "";
    if (!run.program.command.empty()) return std::filesystem::absolute(folder);
    if (progress == Progress::kNotBegun) return "--out=" + folder;
    std::string orders = "--resume=" + folder;
    if (const auto earlier = experiments::ReadRun(folder); earlier.ok() && options_.state_processes) {
      absl::StrAppend(&orders, std::string(1, kSeparator), "--processes=", earlier->config.processes);
    }
    return orders;
  }

  // Returns the exit status.
  absl::StatusOr<int> Train(const PlannedRun& run, const std::vector<std::string>& orders) {
    // Other ranks have no folder, so their settings stay in memory.
    const comm::Descriptor memory(first() ? -1 : memfd_create("settings", MFD_CLOEXEC));
    const std::string settings = first() ? std::filesystem::absolute(study::SettingsFile(options_.folder, run)).string()
                                         : absl::StrCat("/proc/", getpid(), "/fd/", memory.get());
    if (!first()) RETURN_IF_ERROR(AppendToFile(settings, ToToml(run.config)));
    std::vector<std::string> argv = {"lockstep", "train", settings};
    // Resuming under a launcher or on several nodes chooses the plugin anew unless a flag names it.
    if (run.config.comm != "auto") argv.push_back("--comm=" + run.config.comm);
    argv.insert(argv.end(), orders.begin(), orders.end());
    argv.insert(argv.end(), options_.train_flags.begin(), options_.train_flags.end());
    return RunToItsEnd(ProgramPath(), argv);
  }

  absl::StatusOr<int> RunProgram(const PlannedRun& run, const std::string& out) {
    std::vector<std::string> argv = options_.train_flags;
    if (run.config.comm != "auto") argv.push_back("--comm=" + run.config.comm);
    if (!argv.empty() || run.config.processes > 0) {
      // A flag of the user's comes later, and so counts.
      const int64_t processes = std::max<int64_t>(1, run.config.processes / peers_.size());
      argv.insert(argv.begin(), {ProgramPath(), "launch", absl::StrCat("--nproc-per-node=", processes)});
      argv.emplace_back("--");
    }
    std::ranges::move(run.program.Arguments(absl::StrCat(run.config.seed), out), std::back_inserter(argv));
    ASSIGN_OR_RETURN(const int status, RunToItsEnd(argv[0], argv));
    if (status != 0 || !first() || study::ProgressOf(options_.folder, run) == Progress::kFinished) return status;
    PrintError(absl::StrCat("the program has left no finished run in ", out, ".\nGive {out} to the option `out`."));
    return 2;
  }

  absl::StatusOr<int> RunToItsEnd(const std::string& program, const std::vector<std::string>& argv) {
    ASSIGN_OR_RETURN(
        comm::Process train,
        comm::Process::Start(
            {.program = program, .argv = argv, .variables = comm::ProcessVariables(), .signal_if_orphaned = SIGTERM}));
    while (train.Running()) {
      const std::optional<comm::SignalQueue::Signal> signal = signals_.Wait(0.25);
      if (signal) stop_signal_ = signal->number;
      if (signal && !signal->from_terminal) train.Signal(signal->number);
    }
    for (const int number : kStopSignals) {
      if (train.exit_status() == 128 + number || train.fatal_signal() == number) stop_signal_ = number;
    }
    if (first()) putchar('\n');
    return train.exit_status().value_or(1);
  }

  absl::StatusOr<int> AnyStopSignal() {
    if (const std::optional<comm::SignalQueue::Signal> late = signals_.Wait(0)) stop_signal_ = late->number;
    ASSIGN_OR_RETURN(const std::vector<std::string> all, peers_.AllGather(absl::StrCat(stop_signal_)));
    for (const int number : kStopSignals) {
      if (std::ranges::count(all, absl::StrCat(number)) > 0) return number;
    }
    return 0;
  }

  comm::Job& peers_;
  const RunnerOptions& options_;
  comm::SignalQueue signals_;
  int stop_signal_ = 0;
};

}  // namespace

absl::StatusOr<RunnerOutcome> RunPlan(comm::Job& peers, const std::vector<PlannedRun>& plan,
                                      const RunnerOptions& options) {
  ASSIGN_OR_RETURN(comm::Pipe pipe, comm::Pipe::Open(O_NONBLOCK));
  return Runner(peers, options, std::move(pipe)).Run(plan);
}

}  // namespace lockstep::tools
