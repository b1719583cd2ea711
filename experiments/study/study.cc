#include "experiments/study/study.h"

#include <toml++/toml.h>

#include <algorithm>
#include <set>

#include "absl/strings/str_join.h"
#include "base/status.h"
#include "base/text.h"
#include "experiments/config/config_file.h"
#include "trainers/settings/settings.h"

namespace lockstep::study {
namespace {

namespace fs = std::filesystem;

constexpr size_t kMostVariants = 200;
constexpr size_t kMostSeeds = 1000;

std::string Where(const toml::node& node) {
  return absl::StrCat(node.source().path ? *node.source().path : "", ":", node.source().begin.line, ": ");
}

bool AppliesToPrograms(std::string_view key) {
  return key == "name" || key == "seed" || key == "processes" || key == "comm";
}

absl::Status TakeCommand(toml::table& table, Program& program) {
  const toml::node* command = table.get("command");
  if (command == nullptr) return absl::OkStatus();
  if (!command->is_array() || !command->as_array()->is_homogeneous<std::string>())
    return Invalid(Where(*command),
                   R"(command must be a list of arguments, such as ["python", "train.py", "--out={out}"].)");
  program.command.clear();
  for (const toml::node& word : *command->as_array()) program.command.push_back(word.as_string()->get());
  if (!program.Keys().contains("out"))
    return Invalid(Where(*command), "the command has no {out}.\nThe program must write its run folder there.");
  table.erase("command");
  return absl::OkStatus();
}

// Takes the values of the command's places, and leaves the settings that apply to any program.
absl::Status TakeValues(toml::table& table, Program& program) {
  RETURN_IF_ERROR(TakeCommand(table, program));
  if (program.command.empty()) return absl::OkStatus();
  const std::set<std::string> keys = program.Keys();
  for (const auto& [name, node] : table) {
    const std::string key(name.str());
    if (key == "seed" || key == "seeds" || (AppliesToPrograms(key) && !keys.contains(key))) continue;
    if (key == "out") return Invalid(Where(node), "the study chooses each run's {out}.\nRemove this line.");
    if (!keys.contains(key))
      return Invalid(Where(node), "the command has no {", key, "}, so that key would change nothing.");
    if (!node.is_string() && !node.is_number() && !node.is_boolean())
      return Invalid(Where(node), key, " must be a number, true, false or a text in quotes.");
    program.values[key] = node.is_string()    ? node.as_string()->get()
                          : node.is_integer() ? absl::StrCat(node.as_integer()->get())
                          : node.is_boolean() ? (node.as_boolean()->get() ? "true" : "false")
                                              : ExactText(node.as_floating_point()->get());
  }
  for (const auto& [key, value] : program.values) {
    if (key != "name") table.erase(key);
  }
  return absl::OkStatus();
}

absl::Status CheckProgram(const Variant& variant) {
  const std::set<std::string> keys = variant.program.Keys();
  for (const std::string& key : keys) {
    if (key != "seed" && key != "out" && !variant.program.values.contains(key))
      return Invalid("the command's {", key, "} has no value.\nSet ", key, " in the variant, or above for all.");
  }
  if (keys.empty() || keys.contains("seed") || variant.seeds.size() == 1) return absl::OkStatus();
  return Invalid("the command has no {seed}, so all seeds would give the same run.");
}

// Takes `seeds` or `seed` from a study's or a variant's table, and then its settings.
absl::Status TakeSettings(toml::table& table, Variant& variant) {
  RETURN_IF_ERROR(TakeValues(table, variant.program));
  const toml::node* seeds = table.get("seeds");
  if (seeds != nullptr) {
    if (table.contains("seed")) return Invalid(Where(*seeds), "both seed and seeds are set.\nRemove seed.");
    const toml::array* list = seeds->as_array();
    if (list == nullptr || !(list->is_homogeneous<int64_t>() || list->is_homogeneous<std::string>())) {
      return Invalid(Where(*seeds), "seeds must be a list of whole numbers, such as [0, 100, 200].");
    }
    std::vector<std::string> texts;
    for (const toml::node& seed : *list) {
      texts.push_back(seed.is_string() ? seed.as_string()->get() : absl::StrCat(seed.as_integer()->get()));
    }
    const absl::StatusOr<std::vector<int64_t>> parsed = ParseSeeds(texts);
    RETURN_IF_ERROR(Prefixed(parsed.status(), Where(*seeds)));
    variant.seeds = *parsed;
    table.erase("seeds");
  }
  RETURN_IF_ERROR(experiments::ApplyTable(table, variant.config));
  if (table.contains("seed") || variant.seeds.empty()) variant.seeds = {variant.config.seed};
  return absl::OkStatus();
}

absl::Status TakeBase(toml::table& table, const fs::path& study_file, Config& config) {
  const toml::node* base = table.get("base");
  if (base == nullptr) return absl::OkStatus();
  if (!base->is_string()) return Invalid(Where(*base), "base must name an experiment's file, in quotes.");
  const fs::path beside = study_file.parent_path() / base->as_string()->get();
  std::error_code ignored;
  const fs::path installed = experiments::FindExperiment(base->as_string()->get());
  const bool take_installed = !fs::exists(beside, ignored) && installed != base->as_string()->get();
  const absl::StatusOr<Config> read = experiments::ReadConfig(take_installed ? installed : beside);
  RETURN_IF_ERROR(Prefixed(read.status(), Where(*base), "base: "));
  config = *read;
  table.erase("base");
  return absl::OkStatus();
}

absl::StatusOr<Variant> ReadVariant(toml::table& table, Variant variant) {
  if (const toml::node* optional = table.get("optional")) {
    if (!optional->is_boolean()) return Invalid(Where(*optional), "optional must be true or false.");
    variant.optional = optional->as_boolean()->get();
    table.erase("optional");
  }
  const Variant shared = variant;
  RETURN_IF_ERROR(TakeSettings(table, variant));
  std::vector<std::string> changes;
  for (const auto& value : variant.program.values) {
    if (std::ranges::count(shared.program.values, value) == 0) changes.push_back(value.first + "=" + value.second);
  }
  for (const Setting* setting : Differences(shared.config, variant.config)) {
    changes.push_back(absl::StrCat(setting->key, "=", setting->Text(variant.config)));
  }
  variant.name = table.contains("name") ? variant.config.name : changes.empty() ? "base" : absl::StrJoin(changes, " ");
  if (variant.name.empty()) return Invalid(Where(table), "this variant's name is empty.\nGive it one.");
  return variant;
}

bool RunAlike(const Variant& a, const Variant& b) {
  return a.program == b.program && std::ranges::all_of(Differences(a.config, b.config),
                                                       [](const Setting* setting) { return setting->key == "name"; });
}

// Returns, for each variant, the flags that overrule a setting in which it differed from another.
absl::StatusOr<std::vector<std::string>> SetEverywhere(const std::map<std::string, std::string>& flags,
                                                       std::vector<Variant>& variants) {
  std::vector<std::string> overruled(variants.size());
  for (const auto& [key, text] : flags) {
    ASSIGN_OR_RETURN(const Setting* setting, FindSetting(key));
    const auto text_in = [&](const Variant& v) {
      return v.program.values.contains(key) ? v.program.values.at(key) : setting->Text(v.config);
    };
    const std::string first = text_in(variants.front());
    const bool varies = std::ranges::any_of(variants, [&](const Variant& v) { return text_in(v) != first; });
    for (size_t i = 0; i < variants.size(); ++i) {
      Variant& variant = variants[i];
      const std::string before = text_in(variant);
      if (key != "seed" && key != "name" && variant.program.Keys().contains(key)) {
        variant.program.values[key] = text;
      } else if (variant.program.command.empty() || AppliesToPrograms(key)) {
        RETURN_IF_ERROR(Prefixed(setting->Set(variant.config, text), "--", setting->flag(), " "));
      } else {
        return Invalid("the study's command has no {", key, "}, so --", setting->flag(), " would change nothing.");
      }
      if (key == "seed") variant.seeds = {variant.config.seed};
      if (key == "comm") variant.optional = false;
      if (!varies || key == "name" || key == "seed" || text_in(variant) == before) continue;
      absl::StrAppend(&overruled[i], " --", setting->flag(), "=", text);
    }
  }
  return overruled;
}

}  // namespace

absl::StatusOr<std::vector<int64_t>> ParseSeeds(const std::vector<std::string>& texts) {
  ASSIGN_OR_RETURN(const Setting* setting, FindSetting("seed"));
  if (texts.size() > kMostSeeds)
    return Invalid("there are ", texts.size(), " seeds, and the limit is ", kMostSeeds, ".");
  std::vector<int64_t> seeds;
  Config config;
  for (const std::string& text : texts) {
    RETURN_IF_ERROR(Prefixed(setting->Set(config, text), "a seed "));
    if (std::ranges::count(seeds, config.seed) > 0)
      return Invalid("seed ", text, " comes twice, and would give the same run.\nRemove one.");
    seeds.push_back(config.seed);
  }
  return seeds;
}

absl::StatusOr<Study> ReadStudy(const fs::path& path) {
  const fs::path file = experiments::FindExperiment(path);
  ASSIGN_OR_RETURN(const std::string text, experiments::ReadTomlText(file));
  ASSIGN_OR_RETURN(toml::table table, experiments::ParseToml(text, path.string()));
  toml::node* list = table.get("variants");
  if (list == nullptr && !table.contains("seeds")) {
    return Invalid(
        path.string(),
        " has neither [[variants]] nor seeds, so it is not a study.\nAdd them, or run it with `lockstep train`.");
  }
  if (list != nullptr && !list->is_array_of_tables()) {
    return Invalid(Where(*list), "variants must be a list of sections.\nBegin each with the line [[variants]].");
  }
  if (list != nullptr && list->as_array()->size() > kMostVariants) {
    return Invalid(Where(*list), "there are ", list->as_array()->size(), " variants, and the limit is ", kMostVariants,
                   ".");
  }
  // Moved, since a copy would forget the lines.
  toml::array variants = list == nullptr ? toml::array(toml::table()) : std::move(*list->as_array());
  table.erase("variants");

  Variant shared;
  if (!table.contains("command")) RETURN_IF_ERROR(TakeBase(table, file, shared.config));
  shared.config.name = path.stem().string();
  RETURN_IF_ERROR(TakeSettings(table, shared));
  Study study = {.name = shared.config.name};
  for (toml::node& node : variants) {
    ASSIGN_OR_RETURN(Variant variant, ReadVariant(*node.as_table(), shared));
    if (std::ranges::count(study.variants, variant.name, &Variant::name) > 0) {
      return Invalid(Where(node), "two variants are called '", variant.name, "'.\nGive each its own name.");
    }
    study.variants.push_back(std::move(variant));
  }
  return study;
}

absl::Status ApplyFlags(const std::map<std::string, std::string>& flags, Study& study) {
  if (flags.contains("name")) study.name = flags.at("name");
  const std::vector<Variant>& all = study.variants;
  ASSIGN_OR_RETURN(const std::vector<std::string> overruled, SetEverywhere(flags, study.variants));
  std::vector<Variant> kept;
  for (size_t i = 0; i < all.size(); ++i) {
    RETURN_IF_ERROR(Prefixed(all[i].program.command.empty() ? Validate(all[i].config) : CheckProgram(all[i]),
                             "variant '", all[i].name, "': "));
    bool redundant = false;
    for (size_t other = 0; other < all.size() && !overruled[i].empty(); ++other) {
      redundant |= (other < i || overruled[other].empty()) && RunAlike(all[i], all[other]);
    }
    if (redundant) {
      study.notes.push_back(
          absl::StrCat("Left out ", all[i].name, ": with", overruled[i], " it equals another variant."));
    } else {
      kept.push_back(all[i]);
      if (!overruled[i].empty()) absl::StrAppend(&kept.back().name, " with", overruled[i]);
    }
  }
  study.variants = std::move(kept);
  return absl::OkStatus();
}

}  // namespace lockstep::study
