#include "experiments/report/csv.h"

#include "base/text.h"
#include "experiments/report/text.h"

namespace lockstep::report {
namespace {

using analysis::Estimate;

// Takes each value with its column's name, so that the header and the rows can't part.
class Csv {
 public:
  void Text(std::string_view name, std::string_view text) { Add(name, "", CsvText(text)); }
  void Count(std::string_view name, int64_t count) { Add(name, "", std::to_string(count)); }

  void Number(std::string_view name, std::optional<double> value, std::string_view suffix = "") {
    Add(name, suffix, value ? ExactText(*value) : "");
  }

  void Range(std::string_view name, std::optional<double> value, std::optional<analysis::Interval> interval) {
    Number(name, value);
    Number(name, interval ? std::optional(interval->low) : std::nullopt, "_low");
    Number(name, interval ? std::optional(interval->high) : std::nullopt, "_high");
  }

  void Mean(std::string_view name, const std::optional<Estimate>& estimate) {
    estimate ? Range(name, estimate->mean, estimate->interval) : Range(name, std::nullopt, std::nullopt);
  }

  void Verdict(const std::string& name, const analysis::Verdict* verdict) {
    Text(name, verdict != nullptr ? NameOf(verdict->outcome) : "baseline");
    Range(name + "_difference", verdict != nullptr ? verdict->difference : std::nullopt,
          verdict != nullptr && verdict->test ? std::optional(verdict->test->interval) : std::nullopt);
  }

  void Arrival(const std::string& target, const std::optional<analysis::Arrival>& arrival) {
    Mean("epochs_to_" + target, arrival ? arrival->epochs : std::nullopt);
    Mean("seconds_to_" + target, arrival ? arrival->seconds : std::nullopt);
  }

  void EndRow() { header_.back() = rows_.back() = '\n'; }
  std::string Finish() const { return header_ + rows_; }

 private:
  void Add(std::string_view name, std::string_view suffix, std::string_view value) {
    if (!header_.ends_with('\n')) header_.append(name).append(suffix).push_back(',');
    rows_.append(value).push_back(',');
  }

  std::string header_;
  std::string rows_;
};

}  // namespace

std::string VariantsCsv(const analysis::Comparison& comparison) {
  Csv csv;
  for (const analysis::VariantResult& result : comparison.results) {
    const analysis::Summary& summary = result.summary;
    csv.Text("variant", result.variant.name);
    csv.Count("seeds", summary.seeds);
    csv.Count("epochs", summary.epochs.back().number);
    csv.Verdict("convergence", result.verdicts ? &result.verdicts->convergence : nullptr);
    csv.Verdict("time", result.verdicts ? &result.verdicts->time : nullptr);
    csv.Mean("drop_rate", summary.drop_rate);
    csv.Mean("final_loss", summary.epochs.back().loss);
    csv.Mean("final_accuracy", summary.epochs.back().accuracy);
    csv.Mean("seconds_per_epoch", summary.seconds_per_epoch);
    csv.Mean("samples_per_second", summary.samples_per_second);
    csv.Mean("wait_share", summary.wait_share);
    csv.Mean("startup_seconds", summary.startup_seconds);
    csv.Number("speedup", result.speedup);
    csv.Number("efficiency", result.efficiency);
    csv.Number("target_loss", comparison.targets.loss);
    csv.Arrival("target_loss", summary.to_target_loss);
    csv.Number("target_accuracy", comparison.targets.accuracy);
    csv.Arrival("target_accuracy", summary.to_target_accuracy);
    csv.EndRow();
  }
  return csv.Finish();
}

std::string EpochsCsv(const analysis::Comparison& comparison) {
  Csv csv;
  for (const analysis::VariantResult& result : comparison.results) {
    for (const analysis::EpochSummary& epoch : result.summary.epochs) {
      csv.Text("variant", result.variant.name);
      csv.Count("epoch", epoch.number);
      csv.Count("seeds", epoch.loss.count);
      csv.Mean("loss", epoch.loss);
      csv.Mean("accuracy", epoch.accuracy);
      csv.Number("test_loss", epoch.test_loss);
      csv.Number("seconds", epoch.seconds);
      csv.Number("elapsed_seconds", epoch.elapsed);
      csv.EndRow();
    }
  }
  return csv.Finish();
}

}  // namespace lockstep::report
