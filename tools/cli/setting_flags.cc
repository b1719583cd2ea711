#include "tools/cli/setting_flags.h"

#include <algorithm>

#include "trainers/settings/settings.h"

namespace lockstep::tools {

std::vector<Flag> SettingFlags(const std::vector<std::string>& keys) {
  std::vector<Flag> flags;
  for (const Setting& setting : Settings()) {
    if (!keys.empty() && std::ranges::count(keys, setting.key) == 0) continue;
    const std::string initial = setting.key == "name" ? "" : setting.Text({});
    flags.push_back({setting.flag(), setting.value_name, setting.help + (initial.empty() ? "" : " [" + initial + "]"),
                     keys.empty() ? setting.group : "Options"});
  }
  return flags;
}

std::vector<Flag> FlagsOverARun(const std::vector<std::string>& keys) {
  std::vector<Flag> flags = SettingFlags(keys);
  for (Flag& flag : flags) flag.help = flag.help.substr(0, flag.help.rfind(" [")) + " [the run's]";
  return flags;
}

std::map<std::string, std::string> GivenSettings(const Arguments& arguments) {
  std::map<std::string, std::string> given;
  for (const Setting& setting : Settings()) {
    if (const std::optional<std::string> text = arguments.Last(setting.flag())) given[setting.key] = *text;
  }
  return given;
}

}  // namespace lockstep::tools
