#include "experiments/analysis/caveats.h"

#include <algorithm>
#include <set>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "experiments/analysis/fairness.h"
#include "experiments/analysis/seeds.h"

namespace lockstep::analysis {
namespace {

std::string SettingOf(const Run& run, const std::string& key) {
  return run.provenance && run.provenance->settings.contains(key) ? run.provenance->settings.at(key).value : "";
}

// A run folder names a model's file by its absolute path.
std::string FileOfFirstWeights(const Run& run) {
  const std::string model = SettingOf(run, "model");
  const std::string init = SettingOf(run, "init");
  return init.empty() && model.starts_with('/') ? model : init;
}

}  // namespace

bool AreEqualByConstruction(const Variant& baseline, const Variant& variant) {
  const std::vector<ChangedSetting> changes = ChangedSettings(baseline.runs.front(), variant.runs.front());
  const auto matters = [](const ChangedSetting& change) {
    return change.changes_mathematics || change.key == "epochs" || change.key == "max_steps";
  };
  if (changes.empty() || std::ranges::any_of(changes, matters) ||
      SettingOf(variant.runs.front(), "reduction") != "ordered" || !UnfairnessOf(baseline, variant).empty() ||
      MixtureIn(baseline) || MixtureIn(variant)) {
    return false;
  }
  // Something that no setting shows may differ all the same, such as the content of a model's file.
  return std::ranges::all_of(variant.runs, [&](const Run& run) {
    const auto partner = std::ranges::find(baseline.runs, run.seed, &Run::seed);
    return run.provenance->replayable && (partner == baseline.runs.end() || SameLosses(*partner, run));
  });
}

std::string SharedWeightsNote(std::span<const Variant* const> variants) {
  std::set<std::string> files;
  for (const Variant* variant : variants) {
    const std::string file = FileOfFirstWeights(variant->runs.front());
    const auto shares_it = [&](const Run& run) { return FileOfFirstWeights(run) == file; };
    if (variant->runs.size() > 1 && !file.empty() && std::ranges::all_of(variant->runs, shares_it)) files.insert(file);
  }
  if (files.empty()) return "";
  return absl::StrCat("All seeds share the weights in ", absl::StrJoin(files, ", or in "),
                      ", so their scatter is that of the order, augmentation and dropout, not of initialization.");
}

std::optional<std::string> OwnStrategiesNote(std::span<const Variant> variants) {
  const auto invites_the_mistake = [](const Variant& variant) {
    const std::string strategy = SettingOf(variant.runs.front(), "strategy");
    return strategy == "horovod" || (strategy == "ddp" && absl::StrContainsIgnoreCase(variant.name, "ddp"));
  };
  if (std::ranges::none_of(variants, invites_the_mistake)) return std::nullopt;
  return "The strategies ddp and horovod are Lockstep's own, modelled on PyTorch DDP and Horovod. Their losses and "
         "times are not those of the real tools, whose logs `lockstep compare` can lay beside them.";
}

}  // namespace lockstep::analysis
