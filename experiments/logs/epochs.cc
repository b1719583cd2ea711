#include "experiments/logs/epochs.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "base/text.h"

namespace lockstep::analysis {
namespace {

constexpr double kMaxEpoch = 1e8;  // Above it lie the Unix times that some logs call "epoch".

class Placer {
 public:
  Placer(Sheet& sheet, const NumberReader& numbers, int64_t steps_per_epoch, RowIndex& index)
      : sheet_(sheet),
        numbers_(numbers),
        steps_per_epoch_(steps_per_epoch),
        index_(index),
        loss_(*sheet.BestColumn(Role::kLoss)),
        has_loss_(sheet.rows.size()),
        has_test_(sheet.rows.size()) {
    for (const Column& column : sheet.columns) {
      if (column.meaning.role != Role::kLoss && !column.meaning.is_test_figure()) continue;
      for (const Cell cell : column.cells)
        (column.meaning.role == Role::kLoss ? has_loss_ : has_test_)[cell.row] = true;
    }
  }

  absl::Status Place() {
    const Column* epochs = sheet_.BestColumn(Role::kEpoch);
    const Column* steps = sheet_.BestColumn(Role::kStep);
    if (steps != nullptr && !sheet_.rows_know_their_kind) {
      for (const Cell cell : steps->cells) sheet_.rows[cell.row].kind = RowKind::kStep;
    }
    if (epochs != nullptr && !IsASetting(*epochs)) {
      RETURN_IF_ERROR(ByEpochs(*epochs));
      if (steps != nullptr && sheet_.one_figure_a_row) RETURN_IF_ERROR(ShareEpochsWithinSteps(*steps));
      if (steps == nullptr || (steps_per_epoch_ == 0 && !sheet_.one_figure_a_row) || EveryLossHasAnEpoch()) {
        return absl::OkStatus();
      }
    }
    if (steps == nullptr) steps = sheet_.BestColumn(Role::kSteps);
    if (steps == nullptr) return ByRows();
    ASSIGN_OR_RETURN(const bool steps_are_epochs, StepsAreEpochs(*steps));
    return BySteps(*steps, steps_are_epochs ? 1 : steps_per_epoch_);
  }

 private:
  // Such as "epochs", 10 in every row.
  static bool IsASetting(const Column& column) {
    if (column.meaning.fit != Meaning::kDoubtful || column.cells.size() == 1) return false;
    for (const Cell cell : column.cells) {
      if (cell.text != column.cells.front().text) return false;
    }
    return true;
  }

  bool EveryLossHasAnEpoch() const {
    for (size_t row = 0; row < has_loss_.size(); ++row) {
      if (has_loss_[row] && index_.places[row].epoch == RowIndex::kNoEpoch) return false;
    }
    return true;
  }

  absl::Status ByEpochs(const Column& column) {
    for (const Cell cell : column.cells) {
      ASSIGN_OR_RETURN(const double epoch, numbers_.Read(column, cell));
      if (!(epoch >= 0 && epoch <= kMaxEpoch)) {
        return sheet_.ErrorAt(
            sheet_.rows[cell.row], "'", cell.text, "' in '", column.name,
            "' can't be the number of an epoch.\nCorrect it, or name the column with --column=epoch=NAME.");
      }
      index_.epochs_are_whole &= epoch == std::ceil(epoch);
      index_.places[cell.row].epoch = static_cast<int>(std::ceil(epoch));
    }
    for (RowIndex::Place& place : index_.places) {
      if (!index_.epochs_are_whole && place.epoch == 0) place.epoch = 1;
    }
    return absl::OkStatus();
  }

  // Lightning and Hugging Face log the epoch as one more figure of a step.
  absl::Status ShareEpochsWithinSteps(const Column& steps) {
    std::map<std::pair<int, double>, int> epochs;
    for (const bool learning : {true, false}) {
      for (const Cell cell : steps.cells) {
        RowIndex::Place& place = index_.places[cell.row];
        if (learning == (place.epoch == RowIndex::kNoEpoch)) continue;
        ASSIGN_OR_RETURN(const double step, Step(steps, cell));
        if (learning) epochs.try_emplace({place.run, step}, place.epoch);
        if (const auto found = epochs.find({place.run, step}); !learning && found != epochs.end())
          place.epoch = found->second;
      }
    }
    return absl::OkStatus();
  }

  absl::StatusOr<double> Step(const Column& column, const Cell& cell) const {
    ASSIGN_OR_RETURN(const double step, numbers_.Read(column, cell));
    if (step >= 0 && step <= kMaxEpoch * static_cast<double>(std::max<int64_t>(steps_per_epoch_, 100))) return step;
    return sheet_.ErrorAt(sheet_.rows[cell.row], "'", cell.text, "' in '", column.name,
                          "' can't be the number of a step.\nCorrect it, or name the column with --column=step=NAME.");
  }

  // Keras writes "epoch_loss" at steps 0, 1, 2, and whatever else at its real steps. If so, drops that.
  absl::StatusOr<bool> StepsAreEpochs(const Column& steps) {
    if (loss_.meaning.span != Span::kEpoch || !sheet_.one_figure_a_row) return false;
    std::vector<double> of_row(sheet_.rows.size());
    for (const Cell cell : steps.cells) {
      ASSIGN_OR_RETURN(of_row[cell.row], Step(steps, cell));
    }
    double last = 0;
    for (const Cell cell : loss_.cells) {
      if (of_row[cell.row] > last + 1) return false;
      last = std::max(last, of_row[cell.row]);
    }
    for (Column& column : sheet_.columns) {
      bool goes_further = false;
      for (const Cell cell : column.cells) goes_further |= of_row[cell.row] > last + 1;
      if (goes_further && (column.meaning.role == Role::kLoss || column.meaning.is_test_figure())) column.cells = {};
    }
    return true;
  }

  absl::Status BySteps(const Column& steps, int64_t per_epoch) {
    if (per_epoch == 0) {
      return sheet_.ErrorAt(
          sheet_.rows[loss_.cells.front().row], "this loss has a step and no epoch.\n",
          "Say how many steps make one with --steps-per-epoch=N, which is 1 if the steps are epochs.");
    }
    bool from_zero = false;
    for (const Cell cell : steps.cells) {
      ASSIGN_OR_RETURN(const double step, Step(steps, cell));
      from_zero |= step == 0 && has_loss_[cell.row];
    }
    for (const Cell cell : steps.cells) {
      const double step = *Step(steps, cell);
      // Where steps count from 0, a test at step 500 of 500 an epoch is still the one that ends the first.
      const double done = step + (from_zero && (has_loss_[cell.row] || per_epoch == 1) ? 1 : 0);
      const double epoch = std::min(std::ceil(done / static_cast<double>(per_epoch)), kMaxEpoch);
      index_.places[cell.row].epoch = epoch == 0 ? RowIndex::kNoEpoch : static_cast<int>(epoch);
    }
    index_.epochs_are_whole = false;
    index_.counting = absl::StrCat("of ", Counted(per_epoch, "step"));
    return RefuseStepsThatBeginAnew(steps, per_epoch);
  }

  // Steps that count within each epoch would all land in the first.
  absl::Status RefuseStepsThatBeginAnew(const Column& steps, int64_t per_epoch) const {
    std::map<std::pair<int, int>, double> furthest;
    Cells::Iterator loss = loss_.cells.begin();
    for (const Cell cell : steps.cells) {
      while (loss != loss_.cells.end() && (*loss).row < cell.row) ++loss;
      if (loss == loss_.cells.end() || (*loss).row != cell.row) continue;
      const double step = *Step(steps, cell);
      double& reached = furthest[{index_.places[cell.row].run, index_.places[cell.row].rank}];
      if (step < reached && 2 * step <= reached && reached <= static_cast<double>(per_epoch)) {
        return sheet_.ErrorAt(sheet_.rows[cell.row], "the steps begin anew here, and no epoch is named.\n",
                              "Log the epoch, or count the steps from the start of training.");
      }
      reached = std::max(reached, step);
    }
    return absl::OkStatus();
  }

  // Nobody tests after every step, so rows are epochs if each loss has a test.
  absl::Status ByRows() {
    struct Count {
      int64_t losses = 0;
      int64_t tested = 0;
      bool awaits_test = false;
    };
    std::map<std::pair<int, int>, Count> counts;
    // Where every row has a test, one without a loss is an epoch all the same.
    const bool all_test = std::ranges::count(has_test_, false) == 0;
    for (size_t row = 0; row < has_loss_.size(); ++row) {
      RowIndex::Place& place = index_.places[row];
      Count& count = counts[{place.run, place.rank}];
      if (has_loss_[row] || all_test) ++count.losses, count.awaits_test = true;
      if (has_test_[row] && std::exchange(count.awaits_test, false)) ++count.tested;
      place.epoch = count.losses == 0 ? RowIndex::kNoEpoch : static_cast<int>(count.losses);
    }
    const bool are_epochs =
        std::ranges::all_of(counts, [](const auto& c) { return c.second.tested == c.second.losses; });
    if (!are_epochs && steps_per_epoch_ == 0) {
      return sheet_.ErrorAt(sheet_.rows[loss_.cells.front().row], "this loss has neither an epoch nor a step.\n",
                            "Say how many such rows make an epoch with --steps-per-epoch=N, or name the epoch with "
                            "--column=epoch=NAME or --pattern.");
    }
    const int64_t per_epoch = are_epochs ? 1 : steps_per_epoch_;
    for (RowIndex::Place& place : index_.places) {
      if (place.epoch > 0) place.epoch = static_cast<int>((place.epoch - 1) / per_epoch + 1);
    }
    index_.epochs_are_whole = false;
    index_.counting = absl::StrCat("of ", Counted(per_epoch, "row"));
    return absl::OkStatus();
  }

  Sheet& sheet_;
  const NumberReader& numbers_;
  const int64_t steps_per_epoch_;
  RowIndex& index_;
  const Column& loss_;
  std::vector<bool> has_loss_;  // By row.
  std::vector<bool> has_test_;
};

}  // namespace

absl::Status PlaceInEpochs(Sheet& sheet, const NumberReader& numbers, int64_t steps_per_epoch, RowIndex& index) {
  return Placer(sheet, numbers, steps_per_epoch, index).Place();
}

}  // namespace lockstep::analysis
