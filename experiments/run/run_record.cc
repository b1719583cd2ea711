#include "experiments/run/run_record.h"

#include "base/status.h"
#include "experiments/config/config_file.h"

namespace lockstep::experiments {

absl::StatusOr<RunRecord> ReadRun(const std::filesystem::path& folder) {
  RunRecord run{.folder = folder};
  ASSIGN_OR_RETURN(run.summary, trainers::ReadSummary(folder));
  if (run.summary.program.empty()) {
    ASSIGN_OR_RETURN(run.config, ReadConfig(folder / trainers::kConfigFile));
  }
  for (const auto& [key, text] : run.summary.settings) {
    const Setting* setting = SettingOfAnyRun(key);
    if (setting == nullptr) continue;
    RETURN_IF_ERROR(Prefixed(setting->Set(run.config, text), (folder / trainers::kSummaryFile).string(),
                             " is damaged: ", key, " "));
  }
  ASSIGN_OR_RETURN(run.epochs, trainers::ReadEpochs(folder));
  ASSIGN_OR_RETURN(run.changes, trainers::ReadChanges(folder));
  return run;
}

std::vector<RecordedSetting> SettingsOf(const RunRecord& run) {
  std::vector<RecordedSetting> recorded;
  for (const Setting& setting : Settings()) {
    if (setting.role != Role::kLocal && (run.summary.program.empty() || setting.scope == Scope::kAnyRun))
      recorded.push_back({setting.key, setting.Text(run.config), RoleIn(run.summary, setting)});
  }
  for (const auto& [key, text] : run.summary.settings) {
    if (SettingOfAnyRun(key) == nullptr) recorded.push_back({key, text, Role::kMathematics});
  }
  return recorded;
}

absl::Status CheckIsOfTheCommand(const RunRecord& run) {
  if (run.summary.program.empty()) return absl::OkStatus();
  return Invalid(run.folder.string(), " is a run of the program ", run.summary.program,
                 ", which has its own model and data.\nStart that program to go on with it or to test it.");
}

}  // namespace lockstep::experiments
