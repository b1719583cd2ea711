#include <filesystem>

#include "absl/strings/str_format.h"
#include "base/files.h"
#include "base/status.h"
#include "tools/cli/child_command.h"
#include "tools/cli/commands.h"
#include "tools/cli/setting_flags.h"
#include "trainers/record/replay.h"

namespace lockstep::tools {
namespace {

namespace fs = std::filesystem;

std::vector<Flag> PlacementFlags() {
  return FlagsOverARun({"data_dir", "comm", "processes", "device", "interface", "timeout"});
}

absl::StatusOr<std::vector<std::string>> ReplayingCommand(const Arguments& arguments, const trainers::Replay& replay) {
  std::vector<std::string> command(arguments.positional.begin() + 1, arguments.positional.end());
  const bool given = !command.empty();
  if (!given && !replay.summary().program.empty()) {
    return Invalid(arguments.positional[0], " is a run of the program ", replay.summary().program,
                   ", which has its own model and data.\nAdd the command that starts it, after `--`.");
  }
  if (!given) command = {ProgramPath(), "train", "--resume=" + replay.run().string(), "--no-eval", "--audit=0"};
  for (const Flag& flag : PlacementFlags()) {
    const std::optional<std::string> value = arguments.Last(flag.name);
    if (value && given) return Invalid("--", flag.name, " has no effect on a command after `--`.\nGive it there.");
    if (value) command.push_back(absl::StrCat("--", flag.name, "=", *value));
  }
  return command;
}

absl::StatusOr<std::string> Verdict(const Arguments& arguments, int& signal) {
  const std::string steps = arguments.Last("steps").value_or("");
  std::error_code ignored;
  ASSIGN_OR_RETURN(const auto replay, trainers::Replay::Open(fs::absolute(arguments.positional[0], ignored), steps));
  ASSIGN_OR_RETURN(const std::vector<std::string> command, ReplayingCommand(arguments, *replay));
  ASSIGN_OR_RETURN(const TemporaryFolder folder, TemporaryFolder::Make("lockstep-verify-"));
  comm::Variables variables = {{trainers::kReplayRunVariable, replay->run()},
                               {trainers::kReplayStepsVariable, steps},
                               {trainers::kVerdictVariable, folder.path() / "verdict"}};
  variables.merge(comm::ProcessVariables());
  ASSIGN_OR_RETURN(signal, RunToItsEnd({.program = command[0], .argv = command, .variables = variables}));
  if (absl::StatusOr<std::string> verdict = ReadFile(folder.path() / "verdict"); verdict.ok()) return verdict;
  return Invalid(signal != 0 ? "a signal stopped the replay."
                             : "the command ended without replaying the run to its end.");
}

absl::StatusOr<int> Verify(const Arguments& arguments) {
  if (arguments.positional.empty()) return Invalid("name the run's folder.");
  int signal = 0;
  const absl::StatusOr<std::string> found = Verdict(arguments, signal);
  const std::string verdict = found.ok() ? *found : absl::StrCat(trainers::kCantVerify, found.status().message());
  absl::PrintF("%s\n", verdict);
  if (verdict.starts_with(trainers::kVerified)) return 0;
  if (verdict.starts_with(trainers::kDiffers)) return 1;
  return signal != 0 ? 128 + signal : 2;
}

}  // namespace

Command VerifyCommand() {
  std::vector<Flag> flags = {{"steps", "FIRST:LAST", "Only these, counted from 1. Either may be left out"}};
  for (const Flag& flag : PlacementFlags()) flags.push_back(flag);
  return {.name = "verify",
          .summary = "Replay a run, and say whether it gives the same bits again",
          .positional_name = "RUN [-- COMMAND...]",
          .positional_help = "the run's folder, and for a program of your own the command that starts it.",
          .flags = std::move(flags),
          .footer =
              "As with diff, the exit status is 0 for verified, 1 for a difference, and 2 if it can't verify.\n\n"
              "Examples:\n"
              "  lockstep verify runs/mine --steps=1000:2000 --processes=1\n"
              "  lockstep verify runs/mine -- torchrun --nproc-per-node=2 train.py",
          .run = Verify,
          .error_status = 2};
}

}  // namespace lockstep::tools
