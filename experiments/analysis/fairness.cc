#include "experiments/analysis/fairness.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"

namespace lockstep::analysis {
namespace {

bool IsImported(const Variant& variant) {
  return std::ranges::any_of(variant.runs, [](const Run& run) { return !run.provenance; });
}

template <typename Value>
void NoteIfOther(std::string_view what, const Value& baseline, const Value& own, std::vector<std::string>& reasons) {
  if (own != baseline) reasons.push_back(absl::StrCat("Other ", what, ": ", own, " against ", baseline, "."));
}

void CompareProvenance(const Provenance& baseline, const Provenance& own, std::vector<std::string>& reasons) {
  constexpr size_t kDigestShown = 12;
  NoteIfOther("data", baseline.data_digest.substr(0, kDigestShown), own.data_digest.substr(0, kDigestShown), reasons);
  NoteIfOther("global batch", baseline.global_batch, own.global_batch, reasons);
  for (const auto& [key, value] : own.environment) {
    const auto other = baseline.environment.find(key);
    if (other != baseline.environment.end())
      NoteIfOther(key == "device" ? "hardware" : key, other->second, value, reasons);
  }
}

}  // namespace

std::vector<ChangedSetting> ChangedSettings(const Run& baseline, const Run& run) {
  std::vector<ChangedSetting> changes;
  if (!baseline.provenance || !run.provenance) return changes;
  for (const auto& [key, setting] : run.provenance->settings) {
    const auto other = baseline.provenance->settings.find(key);
    if (other == baseline.provenance->settings.end() || other->second == setting) continue;
    changes.emplace_back(key, other->second.value, setting.value, setting.changes_mathematics);
  }
  return changes;
}

std::vector<std::string> UnfairnessOf(const Variant& baseline, const Variant& variant) {
  std::vector<std::string> reasons;
  const Run& first = baseline.runs.front();
  const Run& own = variant.runs.front();
  if (IsImported(baseline) || IsImported(variant)) {
    const bool both = IsImported(baseline) && IsImported(variant);
    reasons.push_back(
        absl::StrCat(both ? "Both are" : (IsImported(variant) ? variant : baseline).name + " is",
                     " imported, with unknown settings: the data, global batch, threads or hardware may differ."));
    if (first.epochs.front().steps && own.epochs.front().steps) {
      NoteIfOther("steps an epoch", *first.epochs.front().steps, *own.epochs.front().steps, reasons);
    }
  } else {
    CompareProvenance(*first.provenance, *own.provenance, reasons);
  }
  if (own.epochs.back().number != first.epochs.back().number) {
    reasons.push_back(absl::StrCat("Other length: it ends at epoch ", own.epochs.back().number, " against ",
                                   first.epochs.back().number, ". The verdicts use the epochs that both have."));
  } else if (own.provenance && first.provenance && own.provenance->global_batch == first.provenance->global_batch) {
    NoteIfOther("steps in the last epoch", first.epochs.back().steps.value_or(0), own.epochs.back().steps.value_or(0),
                reasons);
  }
  return reasons;
}

std::optional<std::string> MixtureIn(const Variant& variant) {
  const Run& first = variant.runs.front();
  for (const Run& run : variant.runs) {
    std::vector<std::string> reasons;
    for (const ChangedSetting& change : ChangedSettings(first, run))
      NoteIfOther(change.key, change.baseline, change.value, reasons);
    if (first.provenance && run.provenance) CompareProvenance(*first.provenance, *run.provenance, reasons);
    NoteIfOther("last epoch", first.epochs.back().number, run.epochs.back().number, reasons);
    if (reasons.empty()) continue;
    return {absl::StrCat("In ", variant.name, ", ", run.source, " differs from ", first.source,
                         " by more than its seed. ", absl::StrJoin(reasons, " "))};
  }
  return std::nullopt;
}

}  // namespace lockstep::analysis
