#include <algorithm>
#include <chrono>
#include <cstdlib>
#include <filesystem>
#include <thread>

#include "base/status.h"
#include "comm/agent/agent.h"
#include "comm/plugin.h"
#include "experiments/run/run_record.h"
#include "tools/cli/commands.h"
#include "tools/cli/setting_flags.h"
#include "trainers/record/run_folder.h"

namespace lockstep::tools {
namespace {

namespace fs = std::filesystem;
using Clock = std::chrono::steady_clock;

// A restart leaves the folder without a writer for a while.
constexpr std::chrono::seconds kLongestRestart(5);

std::vector<Flag> OwnFlags() { return FlagsOverARun({"data_dir", "interface", "timeout"}); }

absl::Status CheckIsJoinable(const experiments::RunRecord& run) {
  const std::string name = run.folder.string();
  if (run.summary.status == "finished") return Invalid(name, " has finished.");
  if (run.summary.rendezvous.empty()) {
    return Invalid(name,
                   " takes no newcomers.\nThat needs --elastic, Lockstep's own launcher, and another plugin than MPI.");
  }
  for (const auto until = Clock::now() + kLongestRestart; !trainers::HasWriter(run.folder);) {
    if (Clock::now() > until) return Invalid("nothing is training ", name, ".\nStart it again, with --elastic.");
    std::this_thread::sleep_for(std::chrono::milliseconds(100));
  }
  return absl::OkStatus();
}

comm::LaunchEnvironment MeetingPlace(std::map<std::string, std::string> rendezvous) {
  return {.node_rank = 0,
          .one_host = rendezvous["master_addr"].empty(),
          .job_id = rendezvous["job_id"],
          .master_addr = rendezvous["master_addr"],
          .master_port = static_cast<int>(std::strtol(rendezvous["master_port"].c_str(), nullptr, 10))};
}

std::optional<int> FinalStatusOf(const fs::path& folder) {
  const bool finished = trainers::ReadSummary(folder).value_or(trainers::Summary()).status == "finished";
  return finished ? std::optional(0) : std::nullopt;
}

absl::StatusOr<std::vector<std::string>> WorkerCommand(const Arguments& arguments, const experiments::RunRecord& run) {
  const std::vector<std::string> given(arguments.positional.begin() + 1, arguments.positional.end());
  std::vector<std::string> argv = {arguments.argv[0]};
  if (run.summary.program.empty() != given.empty()) {
    return given.empty() ? Invalid(arguments.positional[0], " is a run of the program ", run.summary.program,
                                   ".\nAdd the command of one of its workers, after `--`.")
                         : Invalid(arguments.positional[0], " is a run of `lockstep train`, and takes no command.");
  }
  if (given.empty()) {
    // A resumed run's own settings leave these two open.
    argv.insert(argv.end(), {"train", run.folder / trainers::kConfigFile, "--elastic", "--comm=" + run.config.comm,
                             "--device=" + run.config.device, "--processes=1"});
  }
  for (const Flag& flag : OwnFlags()) {
    const std::optional<std::string> value = arguments.Last(flag.name);
    if (value && !given.empty())
      return Invalid("--", flag.name, " has no effect on a command after `--`.\nGive it there.");
    if (value) argv.push_back(absl::StrCat("--", flag.name, "=", *value));
  }
  if (!given.empty()) argv.insert(argv.end(), {"launch", "--"});
  argv.insert(argv.end(), given.begin(), given.end());
  return argv;
}

absl::StatusOr<int> Join(const Arguments& arguments) {
  if (arguments.positional.empty()) return Invalid("name the run's folder.");
  ASSIGN_OR_RETURN(const experiments::RunRecord run, experiments::ReadRun(arguments.positional[0]));
  ASSIGN_OR_RETURN(std::vector<std::string> argv, WorkerCommand(arguments, run));
  RETURN_IF_ERROR(CheckIsJoinable(run));
  comm::LaunchPlan plan{.cluster = {.elastic = true},
                        .argv = std::move(argv),
                        .job_options = JobOptionsOf(run.config),
                        .users_program = !run.summary.program.empty(),
                        .joined_run = MeetingPlace(run.summary.rendezvous),
                        .joined_run_status = std::bind_front(FinalStatusOf, run.folder)};
  if (plan.users_program) {
    plan.job_options.grace = comm::kProgramGrace;
    // As `lockstep launch` may have told the others.
    setenv("OMP_NUM_THREADS", "1", /*overwrite=*/0);
    if (std::ranges::count(comm::AvailablePlugins(), run.config.comm) > 0)
      setenv("LOCKSTEP_COMM", run.config.comm.c_str(), /*overwrite=*/0);
  }
  return comm::LaunchWorkers(plan);
}

}  // namespace

Command JoinCommand() {
  return {.name = "join",
          .summary = "Add a worker to an elastic run on this host",
          .positional_name = "RUN [-- COMMAND...]",
          .positional_help = "the run's folder, and for a program of your own the command of one worker.",
          .flags = OwnFlags(),
          .footer =
              "It returns when the run ends. Ctrl-C or SIGTERM takes the worker out again.\n\n"
              "Examples:\n"
              "  lockstep join runs/mine\n"
              "  lockstep join runs/mine -- python train.py",
          .run = Join,
          .error_status = comm::kExitDoNotRestart};
}

}  // namespace lockstep::tools
