#include "trainers/settings/settings.h"

#include <toml++/toml.h>

#include <algorithm>
#include <cmath>
#include <sstream>

#include "absl/functional/overload.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "base/choice.h"
#include "base/status.h"
#include "base/text.h"

namespace lockstep {
namespace {

using enum Role;
using enum Scope;

std::vector<Setting> MakeSettings() {
  std::vector<Setting> all;
  const char* group = "";
#define GROUP(name) group = name;
#define SETTING(type, key, initial, ...) all.push_back({group, #key, &Config::key, __VA_ARGS__});
#include "trainers/settings/table.inc"
#undef SETTING
#undef GROUP
  return all;
}

std::string NumberText(double value) {
  return value == std::trunc(value) && std::abs(value) < 1e15 ? absl::StrCat(static_cast<int64_t>(value))
                                                              : ExactText(value);
}

absl::Status CheckRange(const Setting& setting, double value, std::string_view text) {
  if (std::isnan(value)) return Invalid("must be a number, not '", text, "'.");
  if (value < setting.least) return Invalid("must be at least ", NumberText(setting.least), ", not ", text, ".");
  if (value > setting.most) return Invalid("must be at most ", NumberText(setting.most), ", not ", text, ".");
  return absl::OkStatus();
}

// Keywords are taken in any letter case. Paths, names and models, which programs register, stay as they are.
absl::Status SetText(const Setting& setting, std::string_view text, std::string& value) {
  const std::vector<std::string> choices = absl::StrSplit(setting.value_name, '|');
  const std::string lower = absl::AsciiStrToLower(text);
  const bool names_a_plugin = lower == "auto" || lower == "shm" || lower == "gloo" || lower == "mpi" || lower == "nccl";
  const bool is_keyword = setting.key == "dataset" || (setting.key == "comm" && names_a_plugin) ||
                          (choices.size() > 1 && std::ranges::count(choices, lower) > 0);
  value = is_keyword ? lower : text;
  return choices.size() == 1 ? absl::OkStatus() : CheckChoice(value, choices);
}

std::string Quoted(const std::string& text) {
  std::ostringstream out;
  out << toml::toml_formatter(toml::value<std::string>(text), toml::format_flags::allow_unicode_strings);
  return out.str();
}

}  // namespace

std::string Setting::flag() const { return absl::StrReplaceAll(key, {{"_", "-"}}); }

std::string Setting::Text(const Config& config) const {
  return std::visit(absl::Overload{
                        [&](bool Config::* member) -> std::string { return config.*member ? "true" : "false"; },
                        [&](int64_t Config::* member) { return absl::StrCat(config.*member); },
                        [&](double Config::* member) { return NumberText(config.*member); },
                        [&](std::string Config::* member) { return config.*member; },
                    },
                    field);
}

absl::Status Setting::Set(Config& config, std::string_view text) const {
  return std::visit(absl::Overload{
                        [&](bool Config::* member) {
                          if (absl::SimpleAtob(text, &(config.*member))) return absl::OkStatus();
                          return Invalid("must be true or false, not '", text, "'.");
                        },
                        [&](int64_t Config::* member) {
                          if ((key == "processes" || key == "threads") && absl::EqualsIgnoreCase(text, "auto"))
                            text = "0";
                          if (absl::SimpleAtoi(text, &(config.*member))) return CheckRange(*this, config.*member, text);
                          return Invalid("must be a whole number, not '", text, "'.");
                        },
                        [&](double Config::* member) {
                          if (absl::SimpleAtod(text, &(config.*member))) return CheckRange(*this, config.*member, text);
                          return Invalid("must be a number, not '", text, "'.");
                        },
                        [&](std::string Config::* member) { return SetText(*this, text, config.*member); },
                    },
                    field);
}

const std::vector<Setting>& Settings() {
  static const std::vector<Setting> settings = MakeSettings();
  return settings;
}

absl::StatusOr<const Setting*> FindSetting(std::string_view key) {
  constexpr size_t kLongestKey = 60;
  key = key.substr(0, kLongestKey);
  std::vector<std::string> keys;
  for (const Setting& setting : Settings()) {
    if (setting.key == key || setting.flag() == key) return &setting;
    keys.push_back(setting.key);
  }
  const std::string hint = key == "learning_rate" ? " Did you mean 'lr'?" : DidYouMean(key, keys);
  return Invalid("there is no setting '", key, "'.", hint.empty() ? " `lockstep train --help` lists them." : hint);
}

const Setting* SettingOfAnyRun(std::string_view key) {
  const auto found = std::ranges::find(Settings(), key, &Setting::key);
  return found != Settings().end() && found->scope == kAnyRun ? &*found : nullptr;
}

std::vector<const Setting*> Differences(const Config& a, const Config& b) {
  std::vector<const Setting*> different;
  for (const Setting& setting : Settings()) {
    if (setting.Text(a) != setting.Text(b)) different.push_back(&setting);
  }
  return different;
}

std::string ToToml(const Config& config, Scope scope) {
  std::string toml;
  std::string_view group;
  for (const Setting& setting : Settings()) {
    if (scope == kAnyRun && setting.scope != kAnyRun) continue;
    if (setting.group != group) absl::StrAppend(&toml, group.empty() ? "" : "\n", "# ", setting.group, "\n");
    group = setting.group;
    const std::string text = setting.Text(config);
    const bool is_text = std::holds_alternative<std::string Config::*>(setting.field);
    absl::StrAppend(&toml, setting.key, " = ", is_text ? Quoted(text) : text, "\n");
  }
  return toml;
}

absl::Status Validate(const Config& config) {
  const std::string replicas = Counted(config.replicas, "replica");
  if (config.processes > config.replicas) {
    return Invalid(
        config.processes, " processes are more than the experiment's ", replicas,
        ", and each process needs one.\nUse fewer processes, or raise --replicas, which changes the result.");
  }
  if (config.sync_batchnorm && config.processes != 0 && config.processes != config.replicas) {
    return Invalid("sync_batchnorm needs one replica a process, as all replicas must be in the same layer at once.\n",
                   "Run the ", replicas, " with --processes=", config.replicas, ".");
  }
  if (config.optimizer == "adamw" && (config.momentum != 0 || config.nesterov)) {
    return Invalid("momentum and nesterov belong to SGD, and the optimizer is adamw.\n",
                   "Use --momentum=0 --no-nesterov; AdamW's own momentum is --beta1.");
  }
  if (config.nesterov && config.momentum == 0) {
    return Invalid("nesterov needs momentum.\nAdd --momentum=0.9, say.");
  }
  if (config.resized_crop > 0 && config.crop_padding > 0)
    return Invalid("resized_crop and crop_padding are two ways to crop.\nSet one of them to 0.");
  if (config.cuda_graph && config.strategy != "ddp") {
    return Invalid("cuda_graph needs the ddp strategy, as horovod decides anew in each step what to send.");
  }
  return absl::OkStatus();
}

}  // namespace lockstep
