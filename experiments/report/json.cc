#include "experiments/report/json.h"

#include "base/version.h"
#include "nlohmann/json.hpp"

namespace lockstep::report {
namespace {

using analysis::Estimate;
using Json = nlohmann::ordered_json;

Json ToJson(const analysis::Interval& interval) { return Json::array({interval.low, interval.high}); }
Json ToJson(const Json& value) { return value; }

template <typename T>
Json OrNull(const std::optional<T>& value) {
  return value ? ToJson(*value) : Json();
}

Json MeanOf(const std::optional<Estimate>& estimate) { return estimate ? Json(estimate->mean) : Json(); }
Json IntervalOf(const std::optional<Estimate>& estimate) { return estimate ? OrNull(estimate->interval) : Json(); }

void Put(Json& json, const std::string& key, const std::optional<Estimate>& estimate) {
  json[key] = MeanOf(estimate);
  json[key + "_interval"] = IntervalOf(estimate);
}

Json ArrivalJson(const std::optional<analysis::Arrival>& arrival) {
  Json json;
  if (!arrival) return json;
  json["seeds"] = arrival->seeds;
  Put(json, "epochs", arrival->epochs);
  Put(json, "seconds", arrival->seconds);
  return json;
}

Json VerdictJson(const analysis::Verdict& verdict) {
  Json json;
  json["outcome"] = NameOf(verdict.outcome);
  json["explanation"] = verdict.explanation;
  json["quantity"] = verdict.quantity;
  json["margin"] = verdict.margin;
  json["difference"] = OrNull(verdict.difference);
  json["seeds_needed"] = OrNull(verdict.seeds_needed);
  Json& test = json["test"];
  if (!verdict.test) return json;
  test["paired"] = verdict.test->paired;
  test["seeds"] = verdict.test->seeds;
  test["confidence"] = verdict.test->confidence;
  test["interval"] = ToJson(verdict.test->interval);
  test["p_value"] = verdict.test->p_value;
  test["equivalence_p_value"] = verdict.test->equivalence_p_value;
  return json;
}

Json RunJson(const analysis::Run& run) {
  Json json;
  json["source"] = run.source;
  json["seed"] = OrNull(run.seed);
  json["imported"] = !run.provenance;
  if (run.provenance) {
    json["weights_sha256"] = run.provenance->weights_sha256;
    json["replayable"] = run.provenance->replayable;
    json["replay"] = run.provenance->replay_command;
    json["changes"] = Json::array();
    for (const analysis::Change& change : run.provenance->changes) {
      json["changes"].push_back({{"step", change.step},
                                 {"event", change.event},
                                 {"text", change.text},
                                 {"processes", change.processes},
                                 {"seconds", change.seconds}});
    }
  } else {
    json["taken"] = run.taken;
    for (const analysis::Origin& origin : run.origins) {
      Json& entry = json["origins"][origin.figure];
      entry["line"] = origin.line > 0 ? Json(origin.line) : Json();
      entry["text"] = origin.text;
    }
  }
  return json;
}

void PutCurves(Json& json, const std::vector<analysis::EpochSummary>& epochs) {
  for (const analysis::EpochSummary& epoch : epochs) {
    json["epochs"].push_back(epoch.number);
    json["loss"].push_back(epoch.loss.mean);
    json["loss_interval"].push_back(IntervalOf(epoch.loss));
    json["accuracy"].push_back(MeanOf(epoch.accuracy));
    json["accuracy_interval"].push_back(IntervalOf(epoch.accuracy));
    json["elapsed_seconds"].push_back(OrNull(epoch.elapsed));
  }
}

Json CurveJson(const std::vector<analysis::CurvePoint>& curve) {
  Json json;
  for (const auto& [step, epochs_done, value] : curve) {
    json["steps"].push_back(step);
    json["values"].push_back(value.mean);
    json["values_interval"].push_back(IntervalOf(value));
  }
  return json;
}

Json VariantJson(const analysis::VariantResult& result) {
  const analysis::Summary& summary = result.summary;
  Json json;
  json["name"] = result.variant.name;
  json["seeds"] = summary.seeds;
  json["verdict"] = nullptr;
  if (result.verdicts) {
    json["verdict"]["convergence"] = VerdictJson(result.verdicts->convergence);
    json["verdict"]["time"] = VerdictJson(result.verdicts->time);
  }
  json["changed_settings"] = Json::object();
  for (const analysis::ChangedSetting& change : result.changed_settings) {
    Json& entry = json["changed_settings"][change.key];
    entry["baseline"] = change.baseline;
    entry["value"] = change.value;
    entry["changes_mathematics"] = change.changes_mathematics;
  }
  json["equal_by_construction"] = result.equal_by_construction;
  json["warnings"] = result.unfairness;
  Put(json, "drop_rate", summary.drop_rate);
  Put(json, "seconds_per_epoch", summary.seconds_per_epoch);
  Put(json, "samples_per_second", summary.samples_per_second);
  Put(json, "wait_share", summary.wait_share);
  Put(json, "startup_seconds", summary.startup_seconds);
  Put(json, "training_share", summary.training_share);
  json["speedup"] = OrNull(result.speedup);
  json["efficiency"] = OrNull(result.efficiency);
  json["largest_loss_gap"] = OrNull(result.largest_loss_gap);
  json["to_target_loss"] = ArrivalJson(summary.to_target_loss);
  json["to_target_accuracy"] = ArrivalJson(summary.to_target_accuracy);
  for (const analysis::Run& run : result.variant.runs) json["runs"].push_back(RunJson(run));
  json["loss_by_step"] = CurveJson(result.loss_by_step);
  json["metric"] = CurveJson(result.figure);
  Json curves;  // Apart, since looking a key up goes through all before it.
  PutCurves(curves, summary.epochs);
  for (auto curve = curves.begin(); curve != curves.end(); ++curve) json[curve.key()] = std::move(*curve);
  return json;
}

}  // namespace

std::string ReportJson(const analysis::Comparison& comparison) {
  Json json;
  json["format_version"] = kReportFormatVersion;
  json["lockstep"] = BuildVersion();
  json["title"] = comparison.title;
  json["target_loss"] = OrNull(comparison.targets.loss);
  json["target_accuracy"] = OrNull(comparison.targets.accuracy);
  json["warnings"] = comparison.warnings;
  json["notes"] = comparison.notes;
  for (const analysis::VariantResult& result : comparison.results) json["variants"].push_back(VariantJson(result));
  return json.dump(1, ' ', false, Json::error_handler_t::replace) + "\n";
}

}  // namespace lockstep::report
