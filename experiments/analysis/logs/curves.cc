#include "experiments/analysis/logs/curves.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>

#include "absl/strings/str_join.h"
#include "base/text.h"
#include "experiments/analysis/logs/numbers.h"
#include "experiments/analysis/logs/row_index.h"

namespace lockstep::analysis {
namespace {

// The cells of one column in the rows of one kind.
struct Source {
  const Column* column;
  RowKind kind;
  int first_line;
  size_t epochs;
};

// The values that one source has for an epoch. Each figure is a mean over ranks.
struct Tally {
  double mean = 0;
  double last = 0;
  double sum = 0;
  int rows = 0;  // Of the rank with the most.
};

using Curve = std::map<int64_t, Tally>;

bool HasSeveralRows(const Curve& curve) {
  return std::ranges::any_of(curve, [](const auto& entry) { return entry.second.rows > 1; });
}

// Settles a likely clock by the shape of the times: a running total grows about as the epochs do.
std::optional<Clock> ClockOf(const Curve& times, Clock named) {
  if (named != Clock::kLikelyEpoch && named != Clock::kLikelyRunningTotal) return named;
  const bool rises = std::ranges::adjacent_find(times, [](const auto& a, const auto& b) {
                       return b.second.last <= a.second.last;
                     }) == times.end();
  if (rises && named == Clock::kLikelyRunningTotal) return Clock::kRunningTotal;
  const double growth = times.rbegin()->second.last / times.begin()->second.last;
  if (!rises || times.size() < 3 || growth < 1.5) return Clock::kEpoch;
  if (growth > static_cast<double>(times.size() + 1) / 2) return Clock::kRunningTotal;
  return std::nullopt;
}

class CurveBuilder {
 public:
  CurveBuilder(Sheet& sheet, const NumberReader& numbers, RowIndex index, RowRule rule)
      : sheet_(sheet), numbers_(numbers), index_(std::move(index)), rule_(rule), runs_(index_.runs.size()) {}

  absl::StatusOr<std::vector<Variant>> Build() {
    RETURN_IF_ERROR(TakeLoss());
    for (const auto& [role, field] : {std::pair(Role::kAccuracy, &Epoch::accuracy),
                                      {Role::kTestLoss, &Epoch::test_loss},
                                      {Role::kTime, &Epoch::seconds},
                                      {Role::kWaitSeconds, &Epoch::wait_seconds},
                                      {Role::kSamplesPerSecond, &Epoch::samples_per_second},
                                      {Role::kSteps, &Epoch::steps}}) {
      // The loss can be compared without these.
      if (const absl::Status status = TakeOptional(role, field); !status.ok()) {
        sheet_.warnings.push_back(
            absl::StrCat(status.message(), " Until then the log counts as having no ", NameOf(role), "."));
        for (Run& run : runs_) {
          for (Epoch& epoch : run.epochs) (epoch.*field).reset();
        }
      }
    }
    std::vector<Variant> variants;
    for (size_t i = 0; i < runs_.size(); ++i) {
      if (runs_[i].epochs.empty()) continue;
      auto variant = std::ranges::find(variants, index_.runs[i].variant, &Variant::name);
      if (variant == variants.end()) variant = variants.insert(variant, {index_.runs[i].variant});
      runs_[i].seed = index_.runs[i].seed;
      variant->runs.push_back(Finished(std::move(runs_[i])));
    }
    return variants;
  }

 private:
  std::vector<Source> SourcesOf(Role role) const {
    std::vector<Source> sources;
    for (const Column& column : sheet_.columns) {
      if (column.meaning.role != role) continue;
      for (const RowKind kind : {RowKind::kEpoch, RowKind::kStep, RowKind::kProgressBar}) {
        std::vector<int64_t> epochs;
        int first_line = 0;
        for (const Cell& cell : column.cells) {
          if (sheet_.rows[cell.row].kind != kind) continue;
          if (epochs.empty()) first_line = sheet_.rows[cell.row].line;
          const int64_t epoch = index_.places[cell.row].epoch;
          if (epochs.empty() || epochs.back() != epoch) epochs.push_back(epoch);
        }
        std::ranges::sort(epochs);
        const size_t distinct = std::ranges::unique(epochs).begin() - epochs.begin();
        if (distinct > 0) sources.emplace_back(&column, kind, first_line, distinct);
      }
    }
    return sources;
  }

  absl::StatusOr<std::optional<Source>> Choose(Role role) const {
    std::vector<Source> sources = SourcesOf(role);
    if (sources.empty()) return std::nullopt;
    const size_t most = std::ranges::max(sources, {}, &Source::epochs).epochs;
    const auto merit = [&](const Source& source) {
      const int fit = source.column->meaning.fit;
      // A closing remark is no curve, but the last epoch of a stopped run may lack its summary.
      const bool covers = source.epochs + 1 >= most && 2 * source.epochs > most;
      const int trust = static_cast<int>(source.kind);
      return std::tuple(fit >= Meaning::kNamedByUser, fit != Meaning::kDoubtful, role == Role::kAccuracy || covers,
                        role == Role::kAccuracy ? 0 : trust, fit, trust);
    };
    std::ranges::stable_sort(sources, std::greater(), merit);
    if (sources.size() > 1 && merit(sources[0]) == merit(sources[1])) {
      return sheet_.ErrorAt(sources[1].first_line, "both '", sources[0].column->name, "' and '",
                            sources[1].column->name, "' could be the ", NameOf(role),
                            ".\nChoose with --column=", NameOf(role), "=NAME.");
    }
    return sources.front();
  }

  // A curve for each run.
  absl::StatusOr<std::vector<Curve>> Collect(const Source& source) const {
    const bool is_loss = source.column->meaning.role == Role::kLoss;
    std::map<RowIndex::Place, Tally> tallies;
    std::map<std::pair<int, int>, int64_t> furthest;
    for (const Cell& cell : source.column->cells) {
      const Row& row = sheet_.rows[cell.row];
      const RowIndex::Place& place = index_.places[cell.row];
      if (row.kind != source.kind || (place.epoch == RowIndex::kNoEpoch && !is_loss)) continue;
      if (place.epoch == RowIndex::kNoEpoch) {
        return sheet_.ErrorAt(row.line, "this row has a loss and no epoch.\nFill the epoch in, or remove the row.");
      }
      ASSIGN_OR_RETURN(const double value, numbers_.Read(*source.column, cell));
      if (!is_loss && !std::isfinite(value)) continue;
      Tally& tally = tallies.try_emplace(tallies.end(), place)->second;
      int64_t& reached = furthest[{place.run, place.rank}];
      // Ranks that don't say who they are overtake each other by a few lines where an epoch ends.
      const bool overtaken = place.epoch + 1 == reached && tally.rows > 1;
      if (is_loss && rule_ == RowRule::kUnstated && tally.rows > 0 && place.epoch < reached && !overtaken) {
        return sheet_.ErrorAt(row.line, "epoch ", place.epoch, " comes again after epoch ", reached,
                              ". The file may hold several runs, several ranks, or a restart.\nSplit it into one file "
                              "a run, or pass --rows=mean (ranks) or --rows=last (a restart).");
      }
      reached = std::max(reached, place.epoch);
      tally.sum += value, tally.last = value, ++tally.rows;
    }

    std::vector<Curve> curves(runs_.size());
    int ranks = 0;
    for (const auto& [place, tally] : tallies) {
      Tally& all = curves[place.run].try_emplace(curves[place.run].end(), place.epoch)->second;
      ranks = all.rows == 0 ? 1 : ranks + 1;
      const auto blend = [&](double so_far, double next) {
        return ranks == 1 ? next : std::lerp(so_far, next, 1.0 / ranks);
      };
      all = {blend(all.mean, tally.sum / tally.rows), blend(all.last, tally.last), blend(all.sum, tally.sum),
             std::max(all.rows, tally.rows)};
    }
    return curves;
  }

  bool TakesLast(const Source& source) const {
    return rule_ == RowRule::kLast || (rule_ == RowRule::kUnstated && source.kind == RowKind::kProgressBar);
  }

  absl::Status TakeLoss() {
    ASSIGN_OR_RETURN(const std::optional<Source> source, Choose(Role::kLoss));
    if (!source)
      return sheet_.ErrorAt(sheet_.rows.front().line,
                            "every loss is in a row of a test phase.\nLog the training loss too.");
    ASSIGN_OR_RETURN(const std::vector<Curve> curves, Collect(*source));
    for (size_t i = 0; i < runs_.size(); ++i) {
      for (const auto& [number, tally] : curves[i]) {
        runs_[i].epochs.push_back({.number = number, .loss = TakesLast(*source) ? tally.last : tally.mean});
      }
    }
    std::string how;
    if (std::ranges::any_of(curves, HasSeveralRows))
      how = TakesLast(*source) ? " (each epoch's last row)" : " (mean of each epoch's rows)";
    if (index_.ranks > 1) absl::StrAppend(&how, " (mean of ", index_.ranks, " ranks)");
    taken_.push_back(absl::StrCat("loss from '", source->column->name, "'", how));
    if (source->kind == RowKind::kProgressBar) {
      sheet_.WarnAt(source->first_line,
                    "the loss is a progress bar's, which may be one batch's and not the epoch's mean.");
    }
    WarnOfEpochsWithoutLoss(curves);
    return absl::OkStatus();
  }

  void WarnOfEpochsWithoutLoss(const std::vector<Curve>& curves) {
    for (size_t row = 0; row < index_.places.size(); ++row) {
      const RowIndex::Place& place = index_.places[row];
      if (place.epoch <= 0 || curves[place.run].contains(place.epoch)) continue;
      sheet_.WarnAt(sheet_.rows[row].line, "epoch ", place.epoch, " has no loss. Such epochs are left out.");
      return;
    }
  }

  absl::Status TakeOptional(Role role, std::optional<double> Epoch::* field) {
    ASSIGN_OR_RETURN(const std::optional<Source> source, Choose(role));
    if (!source) return absl::OkStatus();
    ASSIGN_OR_RETURN(const std::vector<Curve> curves, Collect(*source));
    std::string how;
    for (size_t i = 0; i < runs_.size(); ++i) {
      if (curves[i].empty()) continue;
      std::map<int64_t, double> values;
      if (role == Role::kTime) {
        ASSIGN_OR_RETURN(values, SecondsOf(curves[i], *source, how));
      } else {
        for (const auto& [number, tally] : curves[i]) values[number] = TakesLast(*source) ? tally.last : tally.mean;
      }
      if (role == Role::kAccuracy) RETURN_IF_ERROR(ToShares(values, *source, how));
      for (Epoch& epoch : runs_[i].epochs) {
        if (const auto value = values.find(epoch.number); value != values.end()) epoch.*field = value->second;
      }
    }
    if (role != Role::kSteps) taken_.push_back(absl::StrCat(NameOf(role), " from '", source->column->name, "'", how));
    return absl::OkStatus();
  }

  absl::Status ToShares(std::map<int64_t, double>& values, const Source& source, std::string& how) const {
    const auto [least, most] = std::ranges::minmax_element(values, {}, [](const auto& entry) { return entry.second; });
    if (least->second < 0 || most->second > 100) {
      return sheet_.ErrorAt(source.first_line, "'", source.column->name,
                            "' goes beyond 0 to 100.\nLog it as a share of 1.");
    }
    if (most->second <= 1) return absl::OkStatus();
    how = " (in percent)";
    for (auto& [number, value] : values) value /= 100;
    return absl::OkStatus();
  }

  absl::StatusOr<std::map<int64_t, double>> SecondsOf(const Curve& times, const Source& source,
                                                      std::string& how) const {
    const Meaning& meaning = source.column->meaning;
    const std::string& name = source.column->name;
    const std::optional<Clock> clock = ClockOf(times, meaning.clock);
    if (times.begin()->second.last > 1e8) {
      return sheet_.ErrorAt(source.first_line, "'", name,
                            "' holds dates, which don't say when training began.\nLog each epoch's seconds.");
    }
    // A log may print only one step in ten, so step times are added up only when the user says so.
    if (!clock || (clock == Clock::kStep && meaning.fit < Meaning::kNamedByUser) ||
        (clock == Clock::kEpoch && meaning.clock != Clock::kEpoch && HasSeveralRows(times) &&
         rule_ == RowRule::kUnstated)) {
      return sheet_.ErrorAt(source.first_line, "'", name,
                            "' may be the time of an epoch, of a step, or since the start.\n",
                            "Say which with --column=seconds=NAME, step-seconds=NAME or elapsed=NAME.");
    }
    how = clock == Clock::kRunningTotal ? " (a running total)"
          : clock == Clock::kStep       ? " (sum of each epoch's rows)"
                                        : "";
    std::map<int64_t, double> seconds;
    int64_t previous = std::min<int64_t>(times.begin()->first, 1) - 1;
    double so_far = 0;
    for (const auto& [number, tally] : times) {
      double value = clock == Clock::kStep ? tally.sum : TakesLast(source) ? tally.last : tally.mean;
      if (clock == Clock::kRunningTotal) value = (tally.last - so_far) / static_cast<double>(number - previous);
      if (value < 0) {
        return sheet_.ErrorAt(source.first_line, "'", name, "' gives epoch ", number,
                              " a time below zero.\nCorrect it.");
      }
      seconds[number] = value;
      previous = number, so_far = tally.last;
    }
    return seconds;
  }

  Run Finished(Run run) const {
    const int64_t first = run.epochs.front().number;
    run.taken = absl::StrCat(sheet_.format, ", ", Counted(std::ssize(run.epochs), "epoch"));
    if (first != 1) absl::StrAppend(&run.taken, first == 0 ? " counted" : "", " from ", first);
    absl::StrAppend(&run.taken, "; ", absl::StrJoin(taken_, ", "));
    for (Epoch& epoch : run.epochs) epoch.number += first == 0 ? 1 : 0;
    return run;
  }

  Sheet& sheet_;
  const NumberReader& numbers_;
  const RowIndex index_;
  const RowRule rule_;
  std::vector<Run> runs_;
  std::vector<std::string> taken_;
};

}  // namespace

absl::StatusOr<std::vector<Variant>> CurvesOf(Sheet& sheet, RowRule rule) {
  const NumberReader numbers(sheet);
  ASSIGN_OR_RETURN(RowIndex index, IndexRows(sheet, numbers));
  return CurveBuilder(sheet, numbers, std::move(index), rule).Build();
}

}  // namespace lockstep::analysis
