#include "trainers/library/program_folder.h"

#include "base/status.h"
#include "trainers/record/recorder.h"
#include "trainers/settings/settings.h"

namespace lockstep::trainers {
namespace {

absl::Status CheckSameExperiment(const std::filesystem::path& out, const Summary& earlier, const Summary& now,
                                 std::string_view advice) {
  if (earlier.program.empty()) return Invalid(out.string(), " holds a run of `lockstep train`.", advice);
  std::map<std::string, std::pair<std::string, std::string>> values;
  for (const auto& [key, text] : earlier.settings) values[key] = {text, "unset"};
  for (const auto& [key, text] : now.settings) values.try_emplace(key, "unset", "").first->second.second = text;
  std::string changes;
  for (const auto& [key, pair] : values) {
    const Setting* setting = SettingOfAnyRun(key);
    if (pair.first != pair.second && (setting == nullptr || setting->role == Role::kMathematics))
      absl::StrAppend(&changes, "\n  ", key, " was ", pair.first, " and is now ", pair.second);
  }
  if (changes.empty()) return absl::OkStatus();
  return Invalid(out.string(), " holds a run with other settings:", changes, advice);
}

}  // namespace

absl::StatusOr<ProgramFolder> OpenProgramFolder(const std::filesystem::path& out, const std::string& name,
                                                Summary& summary) {
  ProgramFolder run{.resumed = !out.empty() && IsRunFolder(out)};
  if (!run.resumed) {
    summary.run_id = NewRunId();
    ASSIGN_OR_RETURN(run.folder, RunFolder::Create(out, name));
    return run;
  }
  ASSIGN_OR_RETURN(run.folder, RunFolder::Open(out));
  ASSIGN_OR_RETURN(const Summary earlier, ReadSummary(out));
  RETURN_IF_ERROR(
      CheckSameExperiment(out, earlier, summary, "\nTo start another run, give the option `out` another folder."));
  ASSIGN_OR_RETURN(run.checkpoint, run.folder->ReadCheckpoint(earlier.run_id));
  if (earlier.status == "finished" && run.checkpoint.empty()) {
    return Invalid(out.string(),
                   " is finished, and has no checkpoint to go on from.\nGive the option `out` another folder.");
  }
  if (!run.checkpoint.empty()) summary.init_sha256 = earlier.init_sha256;
  CarryOver(earlier, summary);
  return run;
}

absl::StatusOr<ProgramFolder> ReadReplayedFolder(const Replay& replay, const Summary& summary) {
  RETURN_IF_ERROR(CheckSameExperiment(replay.run(), replay.summary(), summary, "\nGive the command that made it."));
  ASSIGN_OR_RETURN(std::string checkpoint, replay.ReadStart());
  return ProgramFolder{.checkpoint = std::move(checkpoint)};
}

}  // namespace lockstep::trainers
