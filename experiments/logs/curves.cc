#include "experiments/logs/curves.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "absl/strings/str_join.h"
#include "base/text.h"
#include "experiments/logs/clocks.h"
#include "experiments/logs/epochs.h"
#include "experiments/logs/reshape.h"
#include "experiments/logs/tallies.h"

namespace lockstep::analysis {
namespace {

using Values = std::map<int, double>;  // By epoch.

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
  absl::Status TakeLoss() {
    ASSIGN_OR_RETURN(const std::optional<Source> source, ChooseSource(sheet_, index_, Role::kLoss, rule_));
    ASSIGN_OR_RETURN(const Tallies tallies, TallyEpochs(sheet_, numbers_, index_, *source, rule_));
    RETURN_IF_ERROR(RefuseARepeatedEpoch(*source, tallies.curves));
    RETURN_IF_ERROR(RefuseAStrayRow(tallies.curves));
    ASSIGN_OR_RETURN(const bool takes_last, LossIsLastRow(sheet_, *source, tallies, rule_));
    for (size_t i = 0; i < runs_.size(); ++i) {
      runs_[i].epochs.reserve(tallies.curves[i].size());
      for (const auto& [number, tally] : tallies.curves[i]) {
        runs_[i].epochs.push_back({.number = number, .loss = takes_last ? tally.last : tally.mean});
      }
    }
    const bool has_several = std::ranges::any_of(tallies.curves, HasSeveralRows);
    std::string how = !has_several                  ? ""
                      : !takes_last                 ? " (mean of each epoch's rows)"
                      : rule_ == RowRule::kUnstated ? " (a running mean: each epoch's last row)"
                                                    : " (each epoch's last row)";
    if (index_.ranks > 1) absl::StrAppend(&how, " (mean of ", index_.ranks, " ranks)");
    NoteSource(*source, tallies.curves, how, takes_last);
    if (source->kind == RowKind::kProgressBar && !has_several) {
      sheet_.WarnAt(source->first_row,
                    "the loss is a progress bar's, which may be one batch's and not the epoch's mean.");
    }
    if (source->kind >= RowKind::kStep && source->kind != RowKind::kRunningMean) WarnOfAShortLastEpoch(tallies.curves);
    WarnOfEpochsWithoutLoss(tallies.curves);
    return absl::OkStatus();
  }

  // Where most epochs have one row, a second is no step or rank.
  absl::Status RefuseARepeatedEpoch(const Source& source, const std::vector<Curve>& curves) const {
    if (rule_ != RowRule::kUnstated || source.kind != RowKind::kEpoch || !index_.epochs_are_whole)
      return absl::OkStatus();
    const auto repeats = [](const auto& entry) {
      return entry.second.rows > 1 && entry.second.mean != entry.second.last;
    };
    for (const Curve& curve : curves) {
      const auto odd = std::ranges::find_if(curve, repeats);
      const auto singles = std::ranges::count(curve, 1, [](const auto& entry) { return entry.second.rows; });
      if (odd == curve.end() || 2 * singles <= std::ssize(curve)) continue;
      return sheet_.ErrorAt(odd->second.first_row, "epoch ", odd->first, " has ", odd->second.rows,
                            " losses, and most have one.\nPass --rows=last (a restart) or --rows=mean, or remove one.");
    }
    return absl::OkStatus();
  }

  // A misspelled name makes a run of one row, and a hole in another.
  absl::Status RefuseAStrayRow(const std::vector<Curve>& curves) const {
    for (size_t stray = 0; stray < curves.size(); ++stray) {
      if (curves[stray].size() != 1) continue;
      const auto& [number, tally] = *curves[stray].begin();
      for (size_t other = 0; other < curves.size(); ++other) {
        const Curve& curve = curves[other];
        if (curve.contains(number) || (!curve.contains(number - 1) && !curve.contains(number + 1)) ||
            index_.runs[other].variant == index_.runs[stray].variant) {
          continue;
        }
        return sheet_.ErrorAt(tally.first_row, "the run '", index_.runs[stray].variant, "' has only epoch ", number,
                              ", which '", index_.runs[other].variant,
                              "' lacks.\nIf they are one run, spell its name alike. If this row is none's, remove it.");
      }
    }
    return absl::OkStatus();
  }

  void WarnOfAShortLastEpoch(const std::vector<Curve>& curves) {
    for (const Curve& curve : curves) {
      if (curve.size() < 2) continue;
      const auto& [number, last] = *curve.rbegin();
      const int usual = std::next(curve.rbegin())->second.rows;
      if (usual < 4 || 4 * last.rows >= 3 * usual) continue;
      sheet_.WarnAt(last.first_row, "epoch ", number, " may be unfinished: it has ", Counted(last.rows, "row"),
                    ", and the one before has ", usual, ".");
      return;
    }
  }

  void WarnOfEpochsWithoutLoss(const std::vector<Curve>& curves) {
    for (size_t row = 0; row < index_.places.size(); ++row) {
      const RowIndex::Place& place = index_.places[row];
      if (place.epoch <= 0 || curves[place.run].contains(place.epoch)) continue;
      // Of several figures that are logged apart, some may count other steps.
      if (!sheet_.one_figure_a_row)
        sheet_.WarnAt(sheet_.rows[row], "epoch ", place.epoch, " has no loss. Such epochs are left out.");
      return;
    }
  }

  absl::Status TakeOptional(Role role, std::optional<double> Epoch::* field) {
    ASSIGN_OR_RETURN(const std::optional<Source> source, ChooseSource(sheet_, index_, role, rule_));
    if (!source) return absl::OkStatus();
    ASSIGN_OR_RETURN(const Tallies tallies, TallyEpochs(sheet_, numbers_, index_, *source, rule_));
    if (std::ranges::all_of(tallies.curves, &Curve::empty)) {
      return sheet_.ErrorAt(source->first_row, "no '", source->column->name,
                            "' belongs to an epoch.\nLog the epoch beside it.");
    }
    std::string how;
    std::vector<Values> values(runs_.size());
    for (size_t i = 0; i < runs_.size(); ++i) {
      if (tallies.curves[i].empty()) continue;
      ASSIGN_OR_RETURN(values[i], role == Role::kTime ? SecondsOf(sheet_, *source, tallies.curves[i], rule_, how)
                                                      : ValuesOf(*source, tallies.curves[i], runs_[i], how));
    }
    if (role == Role::kAccuracy) RETURN_IF_ERROR(ToShares(*source, values, how));
    for (size_t i = 0; i < runs_.size(); ++i) {
      for (Epoch& epoch : runs_[i].epochs) {
        const auto value = values[i].find(static_cast<int>(epoch.number));
        if (value != values[i].end()) epoch.*field = value->second;
      }
    }
    if (role != Role::kSteps) NoteSource(*source, tallies.curves, how, TakesLast(*source));
    return absl::OkStatus();
  }

  // Of several tests in an epoch, the last counts.
  bool TakesLast(const Source& source) const {
    const bool may_be_parts = source.kind == RowKind::kTestBatch || source.kind == RowKind::kEpoch;
    return source.column->meaning.is_test_figure() ? rule_ != RowRule::kMean || !may_be_parts : rule_ == RowRule::kLast;
  }

  absl::StatusOr<Values> ValuesOf(const Source& source, const Curve& curve, const Run& run, std::string& how) const {
    const bool is_test = source.column->meaning.is_test_figure();
    if (is_test && !index_.epochs_are_whole && curve.size() == 1 && HasSeveralRows(curve) && run.epochs.size() > 1) {
      return sheet_.ErrorAt(source.first_row, "every '", source.column->name, "' falls into one epoch, so its steps ",
                            "may not be the loss's.\nLog both at the same steps.");
    }
    const bool takes_last = TakesLast(source);
    if (is_test && HasSeveralRows(curve)) how = takes_last ? " (each epoch's last)" : " (mean of each epoch's rows)";
    Values values;
    for (const auto& [number, tally] : curve) values[number] = takes_last ? tally.last : tally.mean;
    return values;
  }

  // Early on, a top-1 accuracy in percent is below 1 too. The top-5 figure gives it away.
  bool TopFiveIsInPercent(const Source& source) const {
    const Column* top_five = sheet_.BestColumn(Role::kTopFive);
    const std::string_view first = source.column->cells.front().text;
    if (top_five == nullptr || source.column->meaning.unit != 1 || first.find_first_of("%/") != first.npos)
      return false;
    for (const Cell cell : top_five->cells) {
      if (numbers_.Read(*top_five, cell).value_or(0) > 1) return true;
    }
    return false;
  }

  absl::Status ToShares(const Source& source, std::vector<Values>& runs, std::string& how) const {
    double least = 0, most = 0;
    for (const Values& values : runs) {
      for (const auto& [number, value] : values) least = std::min(least, value), most = std::max(most, value);
    }
    if (least < 0 || most > 100) {
      return sheet_.ErrorAt(source.first_row, "'", source.column->name,
                            "' goes beyond 0 to 100.\nLog it as a share of 1.");
    }
    const bool all_in_percent = TopFiveIsInPercent(source);
    // Each run by itself, as one file may hold the runs of several scripts.
    for (Values& values : runs) {
      if (!all_in_percent && std::ranges::all_of(values, [](const auto& entry) { return entry.second <= 1; })) continue;
      for (auto& [number, value] : values) value /= 100;
    }
    if (all_in_percent || most > 1) how += " (in percent)";
    return absl::OkStatus();
  }

  void NoteSource(const Source& source, const std::vector<Curve>& curves, std::string_view how, bool takes_last) {
    const std::string figure(NameOf(source.column->meaning.role));
    taken_.push_back(absl::StrCat(figure, " from '", source.column->name, "'", how));
    for (size_t i = 0; i < runs_.size(); ++i) {
      const auto used =
          std::ranges::find_if(runs_[i].epochs, [&](const Epoch& e) { return curves[i].contains(e.number); });
      if (used == runs_[i].epochs.end()) continue;
      const Tally& tally = curves[i].at(static_cast<int>(used->number));
      const Row& row = takes_last ? tally.last_row : tally.first_row;
      runs_[i].origins.push_back({figure, row.line, sheet_.Quote(row)});
    }
  }

  Run Finished(Run run) const {
    const int64_t first = run.epochs.front().number;
    run.taken = absl::StrCat(sheet_.format, ", ", Counted(std::ssize(run.epochs), "epoch"),
                             index_.counting.empty() ? "" : " ", index_.counting);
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

absl::StatusOr<std::vector<Variant>> CurvesOf(Sheet& sheet, RowRule rule, int64_t steps_per_epoch) {
  const Row first_loss = sheet.rows[sheet.BestColumn(Role::kLoss)->cells.front().row];
  SeparatePhases(sheet);
  if (sheet.BestColumn(Role::kLoss) == nullptr) {
    return sheet.ErrorAt(first_loss, "every loss is a test's, or sums all of training up.\nLog the training loss too.");
  }
  const NumberReader numbers(sheet);
  ASSIGN_OR_RETURN(RowIndex index, IndexRows(sheet, numbers));
  RETURN_IF_ERROR(PlaceInEpochs(sheet, numbers, steps_per_epoch, index));
  return CurveBuilder(sheet, numbers, std::move(index), rule).Build();
}

}  // namespace lockstep::analysis
