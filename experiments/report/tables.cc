#include "experiments/report/tables.h"

#include <algorithm>
#include <functional>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "experiments/analysis/number_text.h"

namespace lockstep::report {
namespace {

using analysis::Arrival;
using analysis::Brief;
using analysis::Comparison;
using analysis::Estimate;
using analysis::Percent;
using analysis::Rounded;
using analysis::Summary;
using analysis::VariantResult;

class TableBuilder {
 public:
  TableBuilder(const Comparison& comparison, std::string title) : comparison_(comparison), table_{std::move(title)} {}

  // `cell` returns nothing for a variant that lacks the figure.
  void Add(std::string heading, const std::function<std::string(const VariantResult&)>& cell) {
    TableColumn column = {std::move(heading)};
    for (const VariantResult& result : comparison_.results) column.cells.push_back(cell(result));
    if (std::ranges::all_of(column.cells, &std::string::empty)) return;
    std::ranges::replace(column.cells, "", "-");
    table_.columns.push_back(std::move(column));
  }

  void Add(std::string heading, std::optional<Estimate> Summary::* figure, int digits) {
    Add(std::move(heading),
        [&](const VariantResult& r) { return r.summary.*figure ? WithInterval(*(r.summary.*figure), digits) : ""; });
  }

  void AddArrival(const std::string& target, std::optional<Arrival> Summary::* figure) {
    Add("epochs to " + target, [&](const VariantResult& r) -> std::string {
      const std::optional<Arrival>& arrival = r.summary.*figure;
      if (!arrival) return "";
      if (arrival->epochs) return Rounded(arrival->epochs->mean, 2);
      return arrival->seeds == 0 ? "never" : absl::StrCat("on ", arrival->seeds, " of ", r.summary.seeds, " seeds");
    });
    Add("seconds", [&](const VariantResult& r) {
      const std::optional<Arrival>& arrival = r.summary.*figure;
      return arrival && arrival->seconds ? WithInterval(*arrival->seconds, 3) : "";
    });
  }

  Table Finish() { return std::move(table_); }

 private:
  const Comparison& comparison_;
  Table table_;
};

std::string Processes(const VariantResult& result) {
  const std::optional<analysis::Provenance>& provenance = result.variant.runs.front().provenance;
  return provenance ? absl::StrCat(provenance->processes) : "";
}

Table ConvergenceTable(const Comparison& comparison) {
  TableBuilder table(comparison, "Convergence");
  table.Add("seeds", [](const VariantResult& r) { return absl::StrCat(r.summary.seeds); });
  table.Add("epochs", [](const VariantResult& r) { return absl::StrCat(r.summary.epochs.back().number); });
  table.Add("drop rate, epochs 1-5", &Summary::drop_rate, 4);
  table.Add("final loss", [](const VariantResult& r) { return WithInterval(r.summary.epochs.back().loss, 4); });
  table.Add("final accuracy", [](const VariantResult& r) {
    const std::optional<Estimate>& accuracy = r.summary.epochs.back().accuracy;
    return accuracy ? PercentWithInterval(*accuracy) : "";
  });
  return table.Finish();
}

Table TimeTable(const Comparison& comparison) {
  TableBuilder table(comparison, "Time");
  table.Add("seconds an epoch", &Summary::seconds_per_epoch, 3);
  table.Add("samples/s", [](const VariantResult& r) {
    return r.summary.samples_per_second ? Rounded(r.summary.samples_per_second->mean, 3) : "";
  });
  table.Add("waiting",
            [](const VariantResult& r) { return r.summary.wait_share ? Percent(r.summary.wait_share->mean) : ""; });
  table.Add("start-up", [](const VariantResult& r) {
    return r.summary.startup_seconds ? Rounded(r.summary.startup_seconds->mean, 2) + " s" : "";
  });
  if (std::ranges::any_of(comparison.results, [](const VariantResult& r) { return r.summary.changes > 0; })) {
    table.Add("changes", [](const VariantResult& r) { return absl::StrCat(r.summary.changes); });
    table.Add("training", [](const VariantResult& r) {
      return r.summary.training_share ? Percent(r.summary.training_share->mean) : "";
    });
  }
  if (comparison.results.size() > 1) {
    table.Add("speed-up", [](const VariantResult& r) { return r.speedup ? Rounded(*r.speedup, 3) + "×" : ""; });
  }
  const auto scales = [&](const VariantResult& r) {
    return r.efficiency && Processes(r) != Processes(comparison.results.front());
  };
  if (std::ranges::any_of(comparison.results, scales)) {
    table.Add("processes", Processes);
    table.Add("efficiency", [](const VariantResult& r) { return r.efficiency ? Percent(*r.efficiency) : ""; });
  }
  return table.Finish();
}

Table TargetTable(const Comparison& comparison) {
  TableBuilder table(comparison, "To the target");
  const analysis::Targets& targets = comparison.targets;
  if (targets.loss) table.AddArrival("loss " + Brief(*targets.loss), &Summary::to_target_loss);
  if (targets.accuracy)
    table.AddArrival("accuracy " + Brief(100 * *targets.accuracy) + "%", &Summary::to_target_accuracy);
  return table.Finish();
}

std::string Reach(const Estimate& estimate, double scale) {
  return estimate.interval ? " ± " + Rounded(scale * (estimate.interval->high - estimate.mean), 2) : "";
}

}  // namespace

std::vector<Table> TablesOf(const Comparison& comparison) {
  std::vector<Table> tables = {ConvergenceTable(comparison), TimeTable(comparison), TargetTable(comparison)};
  std::erase_if(tables, [](const Table& table) { return table.columns.empty(); });
  return tables;
}

std::string WithInterval(const Estimate& estimate, int digits) {
  return Rounded(estimate.mean, digits) + Reach(estimate, 1);
}

std::string PercentWithInterval(const Estimate& share) {
  return Rounded(100 * share.mean, 4) + "%" + Reach(share, 100);
}

std::string ChangeText(const analysis::Change& change) {
  return absl::StrCat("step ", change.step, ", ", Rounded(change.seconds, 2), " s lost: ", change.text);
}

std::string OriginText(const analysis::Origin& origin) {
  return absl::StrCat(origin.figure, origin.line > 0 ? absl::StrCat(", line ", origin.line) : "", ": ", origin.text);
}

std::vector<std::string> RemarksOn(const Comparison& comparison, const VariantResult& result) {
  std::vector<std::string> remarks;
  const analysis::Run& baseline = comparison.results.front().variant.runs.front();
  const analysis::Run& own = result.variant.runs.front();
  if (!result.changed_settings.empty()) {
    remarks.push_back(absl::StrCat("Settings that differ: ",
                                   absl::StrJoin(result.changed_settings, ", ",
                                                 [](std::string* out, const analysis::ChangedSetting& change) {
                                                   absl::StrAppend(out, change.key, " ", change.baseline, " → ",
                                                                   change.value);
                                                 }),
                                   "."));
  } else if (result.verdicts && baseline.provenance && own.provenance) {
    remarks.emplace_back(baseline.seed == own.seed ? "No setting differs." : "Only the seed differs.");
  }
  if (result.equal_by_construction) {
    remarks.emplace_back(
        "Equal by construction: under the ordered reduction no such setting can change a bit, so only the time can "
        "differ. That the curves agree is a check of Lockstep, and no finding about convergence.");
  }
  if (result.largest_loss_gap && result.verdicts->convergence.outcome != analysis::Outcome::kSameBits) {
    remarks.push_back(result.largest_loss_gap == 0
                          ? "The loss curves coincide."
                          : absl::StrCat("The loss curves are at most ", Percent(*result.largest_loss_gap), " apart."));
  }
  if (!result.replayable) remarks.emplace_back("Not replayable bit for bit.");
  return remarks;
}

}  // namespace lockstep::report
