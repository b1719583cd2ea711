#include "experiments/analysis/comparison.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <utility>

#include "absl/strings/str_cat.h"
#include "experiments/analysis/caveats.h"
#include "experiments/analysis/seeds.h"

namespace lockstep::analysis {
namespace {

std::optional<double> LargestLossGap(const Summary& baseline, const Summary& own) {
  std::optional<double> largest;
  for (const EpochSummary& epoch : own.epochs) {
    const auto other = std::ranges::lower_bound(baseline.epochs, epoch.number, {}, &EpochSummary::number);
    if (other == baseline.epochs.end() || other->number != epoch.number) continue;
    const double gap = std::abs(epoch.loss.mean / other->loss.mean - 1);
    if (!std::isfinite(gap)) return std::nullopt;
    largest = std::max(largest.value_or(0), gap);
  }
  return largest;
}

void MeasureScaling(const VariantResult& baseline, VariantResult& result) {
  const Summary& first = baseline.summary;
  const Summary& own = result.summary;
  double speedup = NAN;
  if (first.samples_per_second && own.samples_per_second) {
    speedup = own.samples_per_second->mean / first.samples_per_second->mean;
  } else if (first.seconds_per_epoch && own.seconds_per_epoch) {
    speedup = first.seconds_per_epoch->mean / own.seconds_per_epoch->mean;
  }
  if (!std::isfinite(speedup)) return;
  result.speedup = speedup;
  const std::optional<Provenance>& from = baseline.variant.runs.front().provenance;
  const std::optional<Provenance>& to = result.variant.runs.front().provenance;
  if (from && to && from->processes > 0 && to->processes > 0)
    result.efficiency = speedup * from->processes / to->processes;
}

void WarnOfDivergence(const Variant& variant, std::vector<std::string>& warnings) {
  for (const Run& run : variant.runs) {
    const auto lost = std::ranges::find_if(run.epochs, [](const Epoch& epoch) { return !std::isfinite(epoch.loss); });
    if (lost == run.epochs.end()) continue;
    warnings.push_back(absl::StrCat(run.source, " diverged: its loss in epoch ", lost->number, " is not finite."));
  }
}

}  // namespace

Comparison Compare(std::vector<Variant> variants, const Criteria& criteria, const Targets& targets) {
  Comparison comparison;
  std::vector<Variant> by_seed;
  for (const Variant& variant : variants) {
    by_seed.push_back(OneRunPerSeed(variant, comparison.warnings));
    if (std::optional<std::string> mixture = MixtureIn(variant)) comparison.warnings.push_back(*std::move(mixture));
    WarnOfDivergence(variant, comparison.warnings);
  }
  comparison.targets = CompleteTargets(targets, by_seed);
  comparison.criteria = criteria;
  comparison.criteria.by_step = AreComparedByStep(by_seed);
  const std::vector<Verdicts> verdicts = Judge(by_seed, comparison.criteria);
  if (std::optional<std::string> note = OwnStrategiesNote(variants)) comparison.notes.push_back(*std::move(note));

  for (size_t i = 0; i < variants.size(); ++i) {
    VariantResult& result =
        comparison.results.emplace_back(std::move(variants[i]), Summarize(by_seed[i], comparison.targets));
    const VariantResult& baseline = comparison.results.front();
    result.replayable = std::ranges::all_of(
        result.variant.runs, [](const Run& run) { return !run.provenance || run.provenance->replayable; });
    if (comparison.criteria.by_step) result.loss_by_step = CurveOf(by_seed[i], kLoss);
    if (criteria.metric == Metric::kFigure) result.figure = CurveOf(by_seed[i], criteria.figure);
    MeasureScaling(baseline, result);
    const std::string shared_weights = SharedWeightsNote(std::array<const Variant*, 2>{&by_seed.front(), &by_seed[i]});
    if (by_seed.size() == 1 && !shared_weights.empty()) comparison.notes.push_back(shared_weights);
    if (i == 0) continue;
    result.verdicts = verdicts[i - 1];
    if (!shared_weights.empty()) absl::StrAppend(&result.verdicts->convergence.explanation, " ", shared_weights);
    result.equal_by_construction = AreEqualByConstruction(baseline.variant, result.variant);
    result.changed_settings = ChangedSettings(baseline.variant.runs.front(), result.variant.runs.front());
    result.unfairness = UnfairnessOf(baseline.variant, result.variant);
    result.largest_loss_gap = LargestLossGap(baseline.summary, result.summary);
  }
  return comparison;
}

}  // namespace lockstep::analysis
