#ifndef TOOLS_CLI_SETTING_FLAGS_H_
#define TOOLS_CLI_SETTING_FLAGS_H_

#include <map>
#include <string>
#include <vector>

#include "tools/cli/command.h"
#include "trainers/job_options.h"
#include "trainers/settings/config.h"

namespace lockstep::tools {

// A flag for each setting, or for those in `keys`.
std::vector<Flag> SettingFlags(const std::vector<std::string>& keys = {});
// The same for flags that override a run's own settings.
std::vector<Flag> FlagsOverARun(const std::vector<std::string>& keys);

// The settings among `arguments`, by key.
std::map<std::string, std::string> GivenSettings(const Arguments& arguments);

using trainers::JobOptionsOf;

}  // namespace lockstep::tools

#endif  // TOOLS_CLI_SETTING_FLAGS_H_
