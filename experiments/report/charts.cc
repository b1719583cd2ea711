#include "experiments/report/charts.h"

#include <cmath>

#include "absl/strings/str_cat.h"
#include "experiments/analysis/number_text.h"
#include "experiments/report/tables.h"

namespace lockstep::report {
namespace {

using analysis::Comparison;
using analysis::EpochSummary;
using analysis::Rounded;

constexpr size_t kMostPoints = 200;

// Keeps the early epochs, the last, and evenly spaced ones between.
std::vector<const EpochSummary*> Thinned(const std::vector<const EpochSummary*>& epochs) {
  const size_t stride = (epochs.size() + kMostPoints - 1) / kMostPoints;
  std::vector<const EpochSummary*> kept;
  for (size_t i = 0; i < epochs.size(); ++i) {
    if (i < analysis::kEarlyEpochs || (i + 1) % stride == 0 || i + 1 == epochs.size()) kept.push_back(epochs[i]);
  }
  return kept;
}

Chart WithSeries(Chart chart, const Comparison& comparison, bool (*has_point)(const EpochSummary&),
                 Point (*point_of)(const EpochSummary&)) {
  int style = 0;
  for (const analysis::VariantResult& result : comparison.results) {
    std::vector<const EpochSummary*> epochs;
    for (const EpochSummary& epoch : result.summary.epochs) {
      if (has_point(epoch)) epochs.push_back(&epoch);
    }
    Series series = {result.variant.name, style++};
    for (const EpochSummary* epoch : Thinned(epochs)) series.points.push_back(point_of(*epoch));
    if (!series.points.empty()) chart.series.push_back(std::move(series));
  }
  return chart;
}

bool HasLoss(const EpochSummary& epoch) { return std::isfinite(epoch.loss.mean); }
bool HasTimedLoss(const EpochSummary& epoch) {
  return HasLoss(epoch) && epoch.elapsed && std::isfinite(*epoch.elapsed);
}
bool HasAccuracy(const EpochSummary& epoch) { return epoch.accuracy && std::isfinite(epoch.accuracy->mean); }

std::string Place(const EpochSummary& epoch) { return absl::StrCat("epoch ", epoch.number); }

Point LossByEpoch(const EpochSummary& epoch) {
  return {static_cast<double>(epoch.number), epoch.loss.mean, epoch.loss.interval, Place(epoch),
          WithInterval(epoch.loss, 5)};
}

Point LossBySeconds(const EpochSummary& epoch) {
  return {*epoch.elapsed, epoch.loss.mean, std::nullopt, Place(epoch),
          absl::StrCat(Rounded(epoch.loss.mean), " at ", Rounded(*epoch.elapsed, 3), " s")};
}

Point AccuracyByEpoch(const EpochSummary& epoch) {
  const analysis::Estimate& accuracy = *epoch.accuracy;
  Point point = {static_cast<double>(epoch.number), 100 * accuracy.mean, std::nullopt, Place(epoch),
                 PercentWithInterval(accuracy)};
  if (accuracy.interval) point.band = {100 * accuracy.interval->low, 100 * accuracy.interval->high};
  return point;
}

Chart WithCurves(Chart chart, const Comparison& comparison,
                 std::vector<analysis::CurvePoint> analysis::VariantResult::* curve) {
  const bool by_step = comparison.criteria.by_step;
  chart.x_label = by_step ? "step" : "epoch";
  for (int style = 0; const analysis::VariantResult& result : comparison.results) {
    Series series = {result.variant.name, style++};
    for (const auto& [step, epochs_done, value] : result.*curve) {
      if (!std::isfinite(value.mean)) continue;
      series.points.push_back(
          {by_step ? static_cast<double>(step) : epochs_done, value.mean, value.interval,
           by_step ? absl::StrCat("step ", step) : absl::StrCat("epoch ", analysis::Brief(epochs_done)),
           WithInterval(value, 5)});
    }
    if (!series.points.empty()) chart.series.push_back(std::move(series));
  }
  return chart;
}

std::vector<Mark> ChangeMarks(const Comparison& comparison, bool by_step) {
  std::vector<Mark> marks;
  for (int style = 0; const analysis::VariantResult& result : comparison.results) {
    for (const analysis::Run& run : result.variant.runs) {
      if (!run.provenance) continue;
      for (const analysis::Change& change : run.provenance->changes)
        marks.push_back({by_step ? static_cast<double>(change.step) : change.epochs_done, style,
                         absl::StrCat(result.variant.name, ", ", ChangeText(change))});
    }
    ++style;
  }
  return marks;
}

Chart TimeSplit(const Comparison& comparison) {
  Chart chart = {
      .id = "time_split", .title = "Where an epoch's time goes", .x_label = "seconds an epoch", .by_clock = true};
  int style = 0;
  for (const analysis::VariantResult& result : comparison.results) {
    const analysis::Summary& summary = result.summary;
    Bar bar = {result.variant.name, style++};
    if (!summary.seconds_per_epoch || !std::isfinite(summary.seconds_per_epoch->mean)) continue;
    bar.seconds = summary.seconds_per_epoch->mean;
    bar.label = Rounded(bar.seconds, 3) + " s";
    if (summary.wait_share) {
      bar.wait_seconds = summary.wait_share->mean * bar.seconds;
      absl::StrAppend(&bar.label, ", ", Rounded(100 * summary.wait_share->mean, 2), "% waiting");
    } else {
      bar.label += ", split unknown";
    }
    chart.bars.push_back(std::move(bar));
  }
  return chart;
}

}  // namespace

std::vector<Chart> ChartsOf(const Comparison& comparison) {
  return {
      WithCurves({.id = "loss_by_step", .title = "Training loss by step", .marks = ChangeMarks(comparison, true)},
                 comparison, &analysis::VariantResult::loss_by_step),
      WithSeries({.id = "loss_by_epoch",
                  .title = "Training loss by epoch",
                  .x_label = "epoch",
                  .by_epoch = true,
                  .marks = ChangeMarks(comparison, false)},
                 comparison, HasLoss, LossByEpoch),
      WithSeries({.id = "loss_by_seconds",
                  .title = "Training loss by the clock",
                  .x_label = "seconds of training",
                  .by_clock = true},
                 comparison, HasTimedLoss, LossBySeconds),
      WithSeries(
          {.id = "accuracy", .title = "Test accuracy", .x_label = "epoch", .by_epoch = true, .y_in_percent = true},
          comparison, HasAccuracy, AccuracyByEpoch),
      WithCurves({.id = "metric", .title = comparison.criteria.figure}, comparison, &analysis::VariantResult::figure),
      TimeSplit(comparison),
  };
}

}  // namespace lockstep::report
