#include <fcntl.h>

#include <cstdio>
#include <sstream>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "base/files.h"
#include "base/status.h"
#include "base/text.h"
#include "experiments/run/diff.h"
#include "tools/cli/child_command.h"
#include "tools/cli/commands.h"
#include "trainers/record/record.h"
#include "trainers/record/replay.h"
#include "trainers/record/tryout.h"

namespace lockstep::tools {
namespace {

namespace fs = std::filesystem;

constexpr int64_t kUsualSteps = 10;

// Starts the program several times, and compares each run with the first.
class Check {
 public:
  Check(std::vector<std::string> command, int64_t steps, fs::path folder)
      : command_(std::move(command)), steps_(steps), folder_(std::move(folder)) {}

  absl::StatusOr<int> Run() {
    absl::StatusOr<std::string> difference = FindDifference();
    if (signal_ != 0) return 128 + signal_;
    RETURN_IF_ERROR(difference.status());
    absl::PrintF("%s", difference->empty() ? agreement_ : *difference);
    return difference->empty() ? 0 : 1;
  }

 private:
  absl::StatusOr<std::string> FindDifference() {
    RETURN_IF_ERROR(Start("first", 1));
    int fewest = 0, most = 0;
    if (!(std::istringstream(ReadFile(folder_ / trainers::kProcessesFile).value_or("")) >> fewest >> most))
      return Failure("ended without making a Run");
    if (fewest > 1) RETURN_IF_ERROR(Start("first", fewest));
    ASSIGN_OR_RETURN(std::string difference, Compare("first", On(fewest)));
    if (!difference.empty()) return difference;

    const int more = std::min(fewest + 1, most);
    RETURN_IF_ERROR(Start("second", more));
    ASSIGN_OR_RETURN(difference, Compare("second", more > fewest ? On(more) : "at a second start"));
    if (!difference.empty()) return difference;

    RETURN_IF_ERROR(Start("killed", fewest, {{trainers::kTryoutKillVariable, "1"}}));
    RETURN_IF_ERROR(Start("killed", fewest));
    ASSIGN_OR_RETURN(difference, Compare("killed", "across a kill"));
    absl::StrAppend(&agreement_, "That holds ", On(fewest), more > fewest ? ", " + On(more) + "," : " twice,",
                    " and across a kill.\n");
    return difference;
  }

  static std::string On(int processes) { return "on " + Counted(processes, "process", "processes"); }

  absl::Status Start(const std::string& run, int processes, comm::Variables variables = {}) {
    if (signal_ != 0) return absl::CancelledError("");
    fprintf(stderr, "starting it %s%s\n", On(processes).c_str(),
            variables.contains(trainers::kTryoutKillVariable) ? ", to be killed"
            : run == "killed"                                 ? ", to resume"
                                                              : "");
    variables.insert({{trainers::kTryoutRunVariable, folder_ / run},
                      {trainers::kTryoutStepsVariable, absl::StrCat(steps_)},
                      // A resume that finds other results then says so in its summary.
                      {trainers::kResumeAnywayVariable, "1"},
                      // What the program computes before its Run must not depend on the number of processes.
                      {"OMP_NUM_THREADS", "1"}});
    variables.merge(comm::ProcessVariables());
    variables.erase(trainers::kReplayRunVariable);
    std::vector<std::string> argv = {ProgramPath(), "launch", absl::StrCat("--nproc-per-node=", processes), "--"};
    argv.insert(argv.end(), command_.begin(), command_.end());
    const comm::Descriptor log(open(Log().c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_APPEND | O_CLOEXEC, 0600));
    if (!log.valid()) return FileError("write", Log());
    ASSIGN_OR_RETURN(signal_,
                     RunToItsEnd({.program = argv[0], .argv = argv, .variables = variables, .log = log.get()}));
    return absl::OkStatus();
  }

  // Empty if `run` has the first one's bits, and promises them.
  absl::StatusOr<std::string> Compare(const std::string& run, const std::string& how) {
    const absl::StatusOr<trainers::Summary> summary = trainers::ReadSummary(folder_ / run);
    if (!summary.ok() || summary->status != "finished") return Failure("did not get through its steps " + how);
    if (!summary->replayable)
      return absl::StrCat("no promise of the same bits, as found ", how, ".\n", WhyNoPromise(*summary), "\n");
    ASSIGN_OR_RETURN(const experiments::RunDiff diff, experiments::DiffRuns(folder_ / "first", folder_ / run));
    agreement_ = diff.text;
    if (diff.same) return "";
    return absl::StrCat("other bits ", how, ".\n", diff.text.substr(diff.text.find('\n') + 1));
  }

  absl::Status Failure(const std::string& what) const {
    constexpr size_t kMostShown = 4000;
    const std::string output = ReadFile(Log()).value_or("");
    const std::string_view end = absl::StripAsciiWhitespace(
        std::string_view(output).substr(output.size() - std::min(output.size(), kMostShown)));
    return Invalid("the program ", what, end.empty() ? "." : ". Its output ends:\n", end);
  }

  fs::path Log() const { return folder_ / "output"; }

  const std::vector<std::string> command_;
  const int64_t steps_;
  const fs::path folder_;
  std::string agreement_;
  int signal_ = 0;
};

absl::StatusOr<int> RunCheck(const Arguments& arguments) {
  if (arguments.positional.empty()) return Invalid("name the program to check, after `--`.");
  int64_t steps = kUsualSteps;
  if (const std::optional<std::string> text = arguments.Last("steps");
      text && (!absl::SimpleAtoi(*text, &steps) || steps < 4))
    return Invalid("--steps must be a whole number from 4 on, not '", *text, "'.");
  ASSIGN_OR_RETURN(const TemporaryFolder folder, TemporaryFolder::Make("lockstep-check-"));
  return Check(arguments.positional, steps, folder.path()).Run();
}

}  // namespace

Command CheckCommand() {
  return {.name = "check",
          .summary = "Try a program's first steps on two placements and across a kill, and say whether the bits agree",
          .positional_name = "-- PROGRAM...",
          .positional_help = "a program that uses Run, and its arguments, without a launcher.",
          .flags = {{"steps", "N", absl::StrCat("How many steps to take [", kUsualSteps, "]")}},
          .footer =
              "As with diff, the exit status is 0 for the same bits, 1 for others, and 2 for trouble.\n\n"
              "Example:\n  lockstep check -- python train.py",
          .run = RunCheck,
          .error_status = 2};
}

}  // namespace lockstep::tools
