#include "experiments/run/request.h"

#include <cstdlib>

#include "base/status.h"
#include "experiments/config/config_file.h"
#include "trainers/settings/settings.h"

namespace lockstep::experiments {
namespace {

namespace fs = std::filesystem;

void MakeAbsolute(std::string& path) {
  // A shell leaves the tilde in `--data-dir=~/data` alone, and so does TOML.
  const char* home = std::getenv("HOME");
  if (home != nullptr && (path == "~" || path.starts_with("~/"))) path.replace(0, 1, home);
  if (!path.empty()) path = fs::absolute(path).lexically_normal();
}

absl::StatusOr<Config> FileConfig(const Request& request) {
  return request.file.empty() ? Config() : ReadConfig(request.file);
}

absl::Status RefuseChanges(const RunRecord& run, Config after) {
  const Config& before = run.config;
  if (after.threads == 0 && before.threads > 0) after.threads = defaults::kThreads;
  for (const Setting* setting : Differences(before, after)) {
    const bool reshapes_schedule = setting->key == "epochs" && before.schedule == "cosine";
    // Another device changes only the rounding, and the run says so.
    if (!reshapes_schedule && (RoleIn(run.summary, *setting) != Role::kMathematics || setting->key == "device"))
      continue;
    return Invalid(
        "can't resume with ", setting->key, " = ", setting->Text(after), ": the run has ", setting->Text(before),
        reshapes_schedule ? ", and its cosine schedule spans them" : ", and changing it changes the mathematics",
        ".\nLeave it as it was, or start a new run; --init takes a finished run's weights.");
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Config> WithFlags(Config config, const Request& request) {
  for (const auto& [key, text] : request.flags) {
    ASSIGN_OR_RETURN(const Setting* setting, FindSetting(key));
    RETURN_IF_ERROR(Prefixed(setting->Set(config, text), "--", setting->flag(), " "));
  }
  if (const char* data = std::getenv("LOCKSTEP_DATA"); data != nullptr && config.data_dir.empty())
    config.data_dir = data;
  MakeAbsolute(config.data_dir);
  MakeAbsolute(config.init);
  if (config.model.find_first_of("./") != std::string::npos) MakeAbsolute(config.model);
  if (config.comm.find_first_of("./") != std::string::npos) MakeAbsolute(config.comm);
  return config;
}

absl::StatusOr<Config> NewConfig(const Request& request) {
  ASSIGN_OR_RETURN(Config config, FileConfig(request));
  return WithFlags(std::move(config), request);
}

absl::StatusOr<Config> ResumedConfig(const RunRecord& run, const Request& request, bool placed) {
  RETURN_IF_ERROR(CheckIsOfTheCommand(run));
  Config config = run.config;
  std::vector<std::string> reopened = run.summary.automatic;
  std::error_code ignored;
  if (!fs::exists(config.data_dir, ignored)) reopened.emplace_back("data_dir");
  for (const std::string& key : reopened) {
    ASSIGN_OR_RETURN(const Setting* setting, FindSetting(key));
    RETURN_IF_ERROR(setting->Set(config, setting->Text({})));
  }
  ASSIGN_OR_RETURN(const Config file, FileConfig(request));
  // Such a command line would have started the run, so it has to ask for all that the run is.
  const bool stands_alone = request.continue_run && request.resume.empty();
  if (!request.file.empty()) {
    for (const Setting* setting : Differences(file, run.config)) {
      const auto earlier = run.summary.overridden.find(setting->key);
      const bool unedited =
          !stands_alone && earlier != run.summary.overridden.end() && earlier->second == setting->Text(file);
      if (!unedited && setting->key != "name") RETURN_IF_ERROR(setting->Set(config, setting->Text(file)));
    }
  }
  if (placed) {
    config.comm = file.comm;
    config.processes = file.processes;
  }
  ASSIGN_OR_RETURN(config, WithFlags(std::move(config), request));
  RETURN_IF_ERROR(RefuseChanges(run, config));
  return config;
}

std::map<std::string, std::string> Overridden(const Config& resolved, const Request& request) {
  const Config file = FileConfig(request).value_or(resolved);
  std::map<std::string, std::string> overridden;
  for (const Setting* setting : Differences(file, resolved)) overridden[setting->key] = setting->Text(file);
  return overridden;
}

}  // namespace lockstep::experiments
