#include "experiments/study/study.h"

#include <toml++/toml.h>

#include <algorithm>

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

// Takes `seeds` or `seed` from a study's or a variant's table, and then its settings.
absl::Status TakeSettings(toml::table& table, Variant& variant) {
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
  const Config shared = variant.config;
  RETURN_IF_ERROR(TakeSettings(table, variant));
  std::vector<std::string> changes;
  for (const Setting* setting : Differences(shared, variant.config)) {
    changes.push_back(absl::StrCat(setting->key, "=", setting->Text(variant.config)));
  }
  variant.name = table.contains("name") ? variant.config.name : changes.empty() ? "base" : absl::StrJoin(changes, " ");
  if (variant.name.empty()) return Invalid(Where(table), "this variant's name is empty.\nGive it one.");
  return variant;
}

bool RunAlike(const Variant& a, const Variant& b) {
  return std::ranges::all_of(Differences(a.config, b.config),
                             [](const Setting* setting) { return setting->key == "name"; });
}

// Returns, for each variant, the flags that overrule a setting in which it differed from another.
absl::StatusOr<std::vector<std::string>> SetEverywhere(const std::map<std::string, std::string>& flags,
                                                       std::vector<Variant>& variants) {
  std::vector<std::string> overruled(variants.size());
  for (const auto& [key, text] : flags) {
    ASSIGN_OR_RETURN(const Setting* setting, FindSetting(key));
    const std::string first = setting->Text(variants.front().config);
    const bool varies =
        std::ranges::any_of(variants, [&](const Variant& v) { return setting->Text(v.config) != first; });
    for (size_t i = 0; i < variants.size(); ++i) {
      Variant& variant = variants[i];
      const std::string before = setting->Text(variant.config);
      RETURN_IF_ERROR(Prefixed(setting->Set(variant.config, text), "--", setting->flag(), " "));
      if (key == "seed") variant.seeds = {variant.config.seed};
      if (key == "comm") variant.optional = false;
      if (!varies || key == "name" || key == "seed" || setting->Text(variant.config) == before) continue;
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
  RETURN_IF_ERROR(TakeBase(table, file, shared.config));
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
    RETURN_IF_ERROR(Prefixed(Validate(all[i].config), "variant '", all[i].name, "': "));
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
