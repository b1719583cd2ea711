#include "experiments/config/config_file.h"

#include <toml++/toml.h>

#include <set>
#include <sstream>

#include "base/files.h"
#include "base/status.h"
#include "base/text.h"
#include "experiments/config/settings.h"

namespace lockstep::experiments {
namespace {

std::string Where(const toml::source_region& region) {
  return absl::StrCat(region.path ? *region.path : "", ":", region.begin.line, ": ");
}

absl::Status Apply(const Setting& setting, const toml::node& node, Config& config) {
  if (const auto* text = node.as_string()) return setting.Set(config, text->get());
  if (const auto* whole = node.as_integer()) return setting.Set(config, absl::StrCat(whole->get()));
  if (const auto* real = node.as_floating_point()) return setting.Set(config, ExactText(real->get()));
  if (const auto* truth = node.as_boolean()) return setting.Set(config, truth->get() ? "true" : "false");
  return Invalid("must be a single number, text, true or false.");
}

std::string Quoted(const std::string& text) {
  std::ostringstream out;
  out << toml::toml_formatter(toml::value<std::string>(text), toml::format_flags::allow_unicode_strings);
  return out.str();
}

}  // namespace

absl::StatusOr<toml::table> ParseToml(std::string_view text, const std::string& source) {
  if (text.starts_with("\xFF\xFE") || text.starts_with("\xFE\xFF")) {
    return Invalid(source, " is saved as UTF-16, and TOML is UTF-8.\nSave it as UTF-8.");
  }
  try {
    return toml::parse(text, std::string_view(source));
  } catch (const toml::parse_error& error) {
    return Invalid(source, ":", error.source().begin.line, ": this is not valid TOML. ", error.description(), ".");
  }
}

absl::Status ApplyTable(const toml::table& table, Config& config) {
  std::set<const Setting*> seen;
  for (const auto& [key, node] : table) {
    const std::string where = Where(node.source());
    if (node.is_table() || node.is_array_of_tables()) {
      return Invalid(where, "an experiment has no sections, and this has [", key.str(),
                     "].\nPut its settings at the top level. If the file is a study, use `lockstep study`.");
    }
    const absl::StatusOr<const Setting*> setting = FindSetting(key.str());
    RETURN_IF_ERROR(Prefixed(setting.status(), where));
    if (!seen.insert(*setting).second) return Invalid(where, key.str(), " is set twice, in two spellings.");
    RETURN_IF_ERROR(Prefixed(Apply(**setting, node, config), where, key.str(), " "));
  }
  return absl::OkStatus();
}

absl::StatusOr<Config> ParseConfig(std::string_view text, const std::string& source, Config base) {
  ASSIGN_OR_RETURN(const toml::table table, ParseToml(text, source));
  if (table.empty()) return Invalid(source, " holds no settings.\nAn experiment names at least its model and dataset.");
  if (table.contains("seeds") || table.contains("variants")) {
    return Invalid(source, " is a study, not one experiment.\nRun it with `lockstep study`.");
  }
  RETURN_IF_ERROR(ApplyTable(table, base));
  return base;
}

std::filesystem::path FindExperiment(const std::filesystem::path& path) {
  std::error_code ignored;
  if (path.has_parent_path() || std::filesystem::is_regular_file(path, ignored)) return path;
  std::filesystem::path installed = ProgramPath().parent_path().parent_path() / "share/lockstep/experiments" / path;
  installed.replace_extension(".toml");
  return std::filesystem::exists(installed, ignored) ? installed : path;
}

absl::StatusOr<Config> ReadConfig(const std::filesystem::path& path, Config base) {
  ASSIGN_OR_RETURN(const std::string text, ReadFile(FindExperiment(path)));
  base.name = path.stem().string();
  return ParseConfig(text, path.string(), std::move(base));
}

std::string ToToml(const Config& config) {
  std::string toml;
  std::string_view group;
  for (const Setting& setting : Settings()) {
    if (setting.group != group) absl::StrAppend(&toml, group.empty() ? "" : "\n", "# ", setting.group, "\n");
    group = setting.group;
    const std::string text = setting.Text(config);
    const bool is_text = std::holds_alternative<std::string Config::*>(setting.field);
    absl::StrAppend(&toml, setting.key, " = ", is_text ? Quoted(text) : text, "\n");
  }
  return toml;
}

}  // namespace lockstep::experiments
