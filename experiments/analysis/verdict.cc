#include "experiments/analysis/verdict.h"

#include <algorithm>
#include <cmath>
#include <functional>

#include "absl/strings/str_cat.h"
#include "base/text.h"
#include "experiments/analysis/figures.h"
#include "experiments/analysis/number_text.h"
#include "experiments/analysis/seeds.h"
#include "experiments/analysis/summary.h"

namespace lockstep::analysis {
namespace {

constexpr int kFewestUsefulSeeds = 3;
constexpr int kMostSeedsAdvised = 200;

// The runs that a verdict rests on.
struct Sides {
  std::vector<const Run*> baseline;
  std::vector<const Run*> variant;
  bool paired = false;  // Whether the two lists have the same seeds in the same order.
};

struct Quantity {
  std::string name;
  std::function<double(const Run&)> of;  // Empty if the runs don't have what it takes.
  bool higher_is_better = false;
  // Times scatter by factors, so they are compared by their logarithms.
  bool logarithmic = false;
};

// A verdict before the level of its test is known, which depends on how many tests there are.
struct Evidence {
  Verdict verdict;
  Quantity quantity;
  std::string_view margin_flag;
  bool paired = false;
  double baseline_size = 0;
  std::optional<Difference> difference;

  double ToShare(double gap) const { return quantity.logarithmic ? std::expm1(gap) : gap / baseline_size; }
  double ToGap(double share) const { return quantity.logarithmic ? std::log1p(share) : share * baseline_size; }
  std::string Margin() const { return absl::StrCat("±", Brief(100 * verdict.margin), "% (", margin_flag, ")"); }
};

Sides CommonSeeds(const Variant& baseline, const Variant& variant) {
  Sides sides = {.paired = true};
  for (const Run& run : baseline.runs) {
    const auto partner = std::ranges::find(variant.runs, run.seed, &Run::seed);
    if (!run.seed || partner == variant.runs.end()) continue;
    sides.baseline.push_back(&run);
    sides.variant.push_back(&*partner);
  }
  return sides;
}

// Pairs by seed, unless that would leave out half of the smaller side or more.
Sides ChooseSides(const Variant& baseline, const Variant& variant) {
  Sides sides = CommonSeeds(baseline, variant);
  if (2 * sides.baseline.size() > std::min(baseline.runs.size(), variant.runs.size())) return sides;
  sides = {};
  for (const Run& run : baseline.runs) sides.baseline.push_back(&run);
  for (const Run& run : variant.runs) sides.variant.push_back(&run);
  return sides;
}

bool HaveSameBits(const Sides& sides) {
  return !sides.baseline.empty() && std::ranges::equal(sides.baseline, sides.variant, [](const Run* a, const Run* b) {
    return a->provenance && b->provenance && !a->provenance->weights_sha256.empty() &&
           a->provenance->weights_sha256 == b->provenance->weights_sha256 && SameLosses(*a, *b);
  });
}

// The epochs that every run has, and in which each has what is `wanted`.
std::vector<int64_t> SharedEpochs(const Sides& sides, const std::function<bool(const Epoch&)>& wanted) {
  std::vector<int64_t> numbers;
  for (const Epoch& epoch : sides.baseline.front()->epochs) {
    const auto has_it = [&](const Run* run) {
      const Epoch* own = FindEpoch(*run, epoch.number);
      return own != nullptr && wanted(*own);
    };
    if (std::ranges::all_of(sides.baseline, has_it) && std::ranges::all_of(sides.variant, has_it)) {
      numbers.push_back(epoch.number);
    }
  }
  return numbers;
}

std::function<double(const Run&)> MeanOver(const std::vector<int64_t>& epochs, double (*figure)(const Epoch&)) {
  if (epochs.empty()) return nullptr;
  return [epochs, figure](const Run& run) {
    double sum = 0;
    for (const int64_t number : epochs) sum += figure(*FindEpoch(run, number));
    return sum / static_cast<double>(epochs.size());
  };
}

std::string During(const std::vector<int64_t>& epochs) {
  if (epochs.empty()) return "";
  if (epochs.size() == 1) return absl::StrCat(" in epoch ", epochs.front());
  const bool has_gaps = epochs.back() - epochs.front() >= std::ssize(epochs);
  return absl::StrCat(" over ", has_gaps ? absl::StrCat(epochs.size(), " of ") : "", "epochs ", epochs.front(), "-",
                      epochs.back());
}

// The training loss over the steps that every run has. A fifth of them stands for each of the early epochs.
Quantity LossByStep(const Sides& sides, Metric metric) {
  size_t steps = SIZE_MAX;
  for (const auto& side : {sides.baseline, sides.variant}) {
    for (const Run* run : side) steps = std::min(steps, run->figures.at(kLoss).size());
  }
  const size_t part = metric == Metric::kEarlyLoss
                          ? steps
                          : std::max<size_t>(1, steps / (metric == Metric::kDropRate ? kEarlyEpochs : 10));
  const auto mean_from = [part](const Run& run, size_t first) {
    return MeanOf(std::span(run.figures.at(kLoss)).subspan(first, part));
  };
  if (metric == Metric::kDropRate) {
    return {absl::StrCat("drop rate over the fifths of steps 1-", steps),
            [=](const Run& run) { return (mean_from(run, 0) - mean_from(run, steps - part)) / (kEarlyEpochs - 1); },
            true};
  }
  return {absl::StrCat("mean loss over steps ", steps - part + 1, "-", steps),
          [=](const Run& run) { return mean_from(run, steps - part); }};
}

Quantity FinalFigure(const std::string& figure, bool higher_is_better) {
  return {"final " + figure, [figure](const Run& run) { return MeanOfLastTenth(SamplesOf(run, figure)); },
          higher_is_better};
}

Quantity ConvergenceQuantity(const Sides& sides, const Criteria& criteria) {
  const Metric metric = criteria.metric;
  if (metric == Metric::kFigure) return FinalFigure(criteria.figure, criteria.higher_is_better);
  if (criteria.by_step && metric != Metric::kAccuracy) return LossByStep(sides, metric);
  std::vector<int64_t> epochs =
      SharedEpochs(sides, [&](const Epoch& e) { return metric != Metric::kAccuracy || e.accuracy; });
  const auto loss = [](const Epoch& epoch) { return epoch.loss; };
  if (metric == Metric::kDropRate) {
    Quantity rate = {.name = absl::StrCat("drop rate over epochs 1-", kEarlyEpochs), .higher_is_better = true};
    if (std::ranges::count(epochs, 1) > 0 && std::ranges::count(epochs, kEarlyEpochs) > 0) {
      rate.of = [](const Run& run) { return *DropRate(run); };
    }
    return rate;
  }
  if (metric == Metric::kEarlyLoss) {
    epochs.resize(std::min<size_t>(epochs.size(), kEarlyEpochs));
    return {"mean loss" + During(epochs), MeanOver(epochs, loss)};
  }
  if (!epochs.empty()) epochs.erase(epochs.begin(), epochs.end() - 1);
  if (metric == Metric::kFinalLoss) return {"loss" + During(epochs), MeanOver(epochs, loss)};
  return {"accuracy" + During(epochs), MeanOver(epochs, [](const Epoch& epoch) { return *epoch.accuracy; }), true};
}

Quantity TimeQuantity(const Sides& sides) {
  const std::vector<int64_t> epochs = SharedEpochs(sides, [](const Epoch& epoch) { return epoch.seconds > 0; });
  return {.name = "training time an epoch",
          .of = MeanOver(epochs, [](const Epoch& epoch) { return *epoch.seconds; }),
          .logarithmic = true};
}

std::vector<double> Measure(const Quantity& quantity, const std::vector<const Run*>& runs) {
  std::vector<double> values;
  for (const Run* run : runs) values.push_back(quantity.logarithmic ? std::log(quantity.of(*run)) : quantity.of(*run));
  return values;
}

int64_t CountDiverged(const std::vector<double>& values) {
  return std::ranges::count_if(values, [](double value) { return !std::isfinite(value); });
}

void ExplainDivergence(const std::vector<double>& baseline, const std::vector<double>& variant, Verdict& verdict) {
  const auto always = [](const std::vector<double>& v) { return v.size() > 1 && CountDiverged(v) == std::ssize(v); };
  if (always(variant) && CountDiverged(baseline) == 0) verdict.outcome = Outcome::kWorse;
  if (always(baseline) && CountDiverged(variant) == 0) verdict.outcome = Outcome::kBetter;
  verdict.explanation = absl::StrCat("The ", verdict.quantity, " is not finite: training diverged on ",
                                     CountDiverged(variant), " of ", Counted(std::ssize(variant), "seed"),
                                     ", and the baseline's on ", CountDiverged(baseline), " of ", baseline.size(), ".");
}

Evidence Weigh(const Sides& sides, const Quantity& quantity, double margin, std::string_view margin_flag) {
  Evidence evidence = {{.quantity = quantity.name, .margin = margin}, quantity, margin_flag, sides.paired};
  Verdict& verdict = evidence.verdict;
  if (!quantity.of) {
    verdict.explanation = absl::StrCat("The runs have no epochs in common from which to take the ", quantity.name, ".");
    if (quantity.logarithmic) verdict.explanation = "Not all of the runs give the time of their epochs.";
    return evidence;
  }
  const std::vector<double> a = Measure(quantity, sides.baseline);
  const std::vector<double> b = Measure(quantity, sides.variant);
  if (CountDiverged(a) + CountDiverged(b) > 0) {
    ExplainDivergence(a, b, verdict);
    return evidence;
  }
  evidence.baseline_size = std::abs(EstimateMean(a).mean);
  const double share = evidence.ToShare(EstimateMean(b).mean - EstimateMean(a).mean);
  if (!std::isfinite(share)) {
    verdict.explanation =
        absl::StrCat("The baseline's ", quantity.name, " is zero, so no share of it can be a margin.");
    return evidence;
  }
  verdict.difference = share;
  if (a.size() > 1 && b.size() > 1) {
    evidence.difference = sides.paired ? Difference::Paired(a, b) : Difference::Welch(a, b);
  } else {
    verdict.seeds_needed = kFewestUsefulSeeds;
    verdict.explanation =
        absl::StrCat("The ", quantity.name, share == 0 ? " is the same" : " differs by " + SignedPercent(share),
                     sides.paired ? absl::StrCat(" on seed ", *sides.variant.front()->seed) : "",
                     ", but one seed can't show the noise. Run at least ", kFewestUsefulSeeds,
                     " seeds of each to test it against the margin of ", evidence.Margin(), ".");
  }
  return evidence;
}

// One run can't be tested, but it can be held against the scatter of the baseline's seeds.
std::string AmongTheBaselinesSeeds(const Variant& baseline, const Run& run, const Criteria& criteria) {
  Sides sides = {.variant = {&run}};
  for (const Run& seed : baseline.runs) sides.baseline.push_back(&seed);
  const Quantity quantity = ConvergenceQuantity(sides, criteria);
  if (!quantity.of) return "";
  const std::vector<double> values = Measure(quantity, sides.baseline);
  const double own = quantity.of(run);
  if (CountDiverged(values) > 0 || !std::isfinite(own)) return "";
  const auto [least, most] = std::ranges::minmax(values);
  return absl::StrCat(" The baseline's ", values.size(), " seeds have a ", quantity.name, " of ", Rounded(least),
                      " to ", Rounded(most), ", and this run's ", Rounded(own), " lies ",
                      own < least  ? "below"
                      : own > most ? "above"
                                   : "among",
                      " them.");
}

Evidence WeighConvergence(const Variant& baseline, const Variant& variant, const Criteria& criteria) {
  if (const Sides common = CommonSeeds(baseline, variant); HaveSameBits(common)) {
    return {{.outcome = Outcome::kSameBits,
             .quantity = "final weights and each epoch's loss",
             .margin = criteria.margin,
             .difference = 0,
             .explanation = absl::StrCat("The final weights and each epoch's loss are identical, bit for bit, on ",
                                         Counted(std::ssize(common.baseline), "seed"), ". There is nothing to test.")}};
  }
  const Sides sides = ChooseSides(baseline, variant);
  Evidence evidence = Weigh(sides, ConvergenceQuantity(sides, criteria), criteria.margin, "--margin");
  if (baseline.runs.size() > 1 && variant.runs.size() == 1) {
    evidence.verdict.explanation += AmongTheBaselinesSeeds(baseline, variant.runs.front(), criteria);
  }
  return evidence;
}

// A lower training loss may be overfitting, so a verdict on it must not pass over a test that says the opposite.
std::string ContraryTestLoss(const Sides& sides, Outcome outcome) {
  if (outcome != Outcome::kBetter && outcome != Outcome::kWorse) return "";
  for (const std::string name : {"test_loss", "eval_loss", "val_loss"}) {
    const auto lacks_it = [&](const Run* run) { return SamplesOf(*run, name).empty(); };
    if (std::ranges::any_of(sides.baseline, lacks_it) || std::ranges::any_of(sides.variant, lacks_it)) continue;
    const Quantity loss = FinalFigure(name, /*higher_is_better=*/false);
    const double own = EstimateMean(Measure(loss, sides.variant)).mean;
    const double baseline = EstimateMean(Measure(loss, sides.baseline)).mean;
    if (!(outcome == Outcome::kWorse ? own < baseline : own > baseline)) return "";
    return absl::StrCat(" But its ", loss.name, " is ", own < baseline ? "lower" : "higher", ", ", Rounded(own),
                        " against ", Rounded(baseline), ". To judge by that, add --metric=", name, ".");
  }
  return "";
}

Verdict Conclude(const Evidence& evidence, double alpha) {
  Verdict verdict = evidence.verdict;
  if (!evidence.difference) return verdict;
  const Difference& difference = *evidence.difference;
  const Interval margin = {evidence.ToGap(-verdict.margin), evidence.ToGap(verdict.margin)};
  Test test = {.paired = evidence.paired,
               .seeds = difference.count,
               .p_value = difference.PValue(),
               .equivalence_p_value = difference.EquivalencePValue(margin)};
  // A difference that is real but too small to matter is equivalence.
  const bool equivalent = test.equivalence_p_value < alpha;
  // Two one-sided tests at alpha amount to an interval at twice alpha that lies within the margin.
  test.confidence = 1 - (equivalent ? 2 * alpha : alpha);
  const Interval interval = difference.IntervalAt(1 - test.confidence);
  test.interval = {evidence.ToShare(interval.low), evidence.ToShare(interval.high)};
  verdict.test = test;

  const double share = *verdict.difference;
  const std::string basis =
      absl::StrCat(" (", Rounded(100 * test.confidence, test.confidence > 0.999 ? 4 : 3), "% interval ",
                   SignedPercent(test.interval.low), " to ", SignedPercent(test.interval.high), "; ", test.seeds,
                   " seeds, ", test.paired ? "paired)" : "not paired)");
  verdict.explanation = "The " + verdict.quantity;
  if (equivalent) {
    verdict.outcome = Outcome::kEquivalent;
    absl::StrAppend(&verdict.explanation, " differs by ", SignedPercent(share), basis, ", within the margin of ",
                    evidence.Margin(), ".");
  } else if (test.p_value < alpha) {
    verdict.outcome = (share > 0) == evidence.quantity.higher_is_better ? Outcome::kBetter : Outcome::kWorse;
    absl::StrAppend(&verdict.explanation, " is ", Percent(std::abs(share)), share > 0 ? " higher" : " lower", basis,
                    ". The margin is ", evidence.Margin(), ".");
  } else {
    const int most = std::max(kMostSeedsAdvised, 10 * test.seeds);
    verdict.seeds_needed = difference.CountNeeded(margin, alpha, most);
    absl::StrAppend(&verdict.explanation, " differs by ", SignedPercent(share), basis,
                    ": that may be noise, or beyond the margin of ", evidence.Margin(), ". It would take ",
                    verdict.seeds_needed ? "about " : "more than ", verdict.seeds_needed.value_or(most),
                    " seeds to tell.");
  }
  return verdict;
}

}  // namespace

std::string_view NameOf(Outcome outcome) {
  constexpr std::string_view kNames[] = {"same bits", "equivalent", "better", "worse", "can't tell"};
  return kNames[static_cast<int>(outcome)];
}

std::vector<Verdicts> Judge(std::span<const Variant> variants, const Criteria& criteria) {
  std::vector<std::pair<Evidence, Evidence>> evidence;
  int tests = 0;
  for (const Variant& variant : variants.subspan(1)) {
    const Sides sides = ChooseSides(variants.front(), variant);
    const auto& [convergence, time] =
        evidence.emplace_back(WeighConvergence(variants.front(), variant, criteria),
                              Weigh(sides, TimeQuantity(sides), criteria.time_margin, "--time-margin"));
    tests += (convergence.difference ? 1 : 0) + (time.difference ? 1 : 0);
  }
  const double alpha = kFalseAlarmRate / std::max(tests, 1);
  std::vector<Verdicts> verdicts;
  for (const auto& [convergence, time] : evidence) {
    Verdict& verdict = verdicts.emplace_back(Conclude(convergence, alpha), Conclude(time, alpha)).convergence;
    if (criteria.metric != Metric::kAccuracy && criteria.metric != Metric::kFigure)
      verdict.explanation +=
          ContraryTestLoss(ChooseSides(variants.front(), variants[verdicts.size()]), verdict.outcome);
  }
  return verdicts;
}

}  // namespace lockstep::analysis
