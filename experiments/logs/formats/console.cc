// Console output is read in three passes. statement.h reads each line by itself, and transcript.h in the light of the
// lines above it. This file sees the whole log: it settles what is before or after training, and what stays in doubt.

#include <algorithm>
#include <functional>
#include <map>
#include <set>
#include <string>

#include "absl/strings/match.h"
#include "experiments/logs/formats.h"
#include "experiments/logs/formats/transcript.h"

namespace lockstep::analysis {
namespace {

// The values of one column and kind.
using Series = std::pair<const Column*, RowKind>;

Series SeriesOf(const Value& value) { return {value.column, value.kind}; }
bool IsLoss(const Value& value) { return value.role() == Role::kLoss; }
bool IsPlainLoss(const Value& value) { return IsLoss(value) && value.column->meaning.fit != Meaning::kDoubtful; }

class Editor {
 public:
  Editor(Sheet& sheet, Transcript transcript)
      : sheet_(sheet), log_(std::move(transcript)), entries_(log_.entries), in_epochs_(CountsEpochs()) {}

  absl::Status Edit() {
    PreferLossesThatSayWhen();
    DropEvaluationsOnTrainingData();
    RETURN_IF_ERROR(SettleWhatPrecedesTraining());
    DropWhatFollowsTraining();
    DoubtMixedLines();
    DoubtRepeatedLoops();
    DoubtRepeatedTests();
    DoubtUnstatedSummaries();
    WarnOfBars();
    AddRows();
    return absl::OkStatus();
  }

 private:
  // "epoch: 100" among the settings of a log that counts steps is no epoch.
  bool CountsEpochs() const {
    if (log_.epochs.size() != 1) return !log_.epochs.empty();
    return EpochNumber(log_.epochs[0]) <= 1 || absl::StrContains(log_.epochs[0], '/') ||
           std::ranges::any_of(entries_,
                               [](const Entry& entry) { return entry.names_epoch && entry.Has(Role::kLoss); });
  }

  bool SaysWhen(const Entry& entry) const { return in_epochs_ ? entry.names_epoch : entry.counter.has_value(); }
  bool IsPlaced(const Entry& entry) const { return in_epochs_ ? !entry.epoch.empty() : entry.step.has_value(); }
  int64_t PeriodOf(const Entry& entry) const { return in_epochs_ ? EpochNumber(entry.epoch) : entry.step.value_or(-1); }
  bool IsOftenEnough(size_t count) const { return count > (in_epochs_ ? log_.epochs.size() / 2 : 2); }

  void Drop(const std::function<bool(const Entry&, const Value&)>& unwanted) {
    for (Entry& entry : entries_) {
      const Entry whole = entry;
      std::erase_if(entry.values, [&](const Value& value) { return unwanted(whole, value); });
    }
  }

  // Where each epoch has a line with its number and its loss, a loss on any other line is something else.
  void PreferLossesThatSayWhen() {
    const auto says_when = [&](const Entry& entry) {
      return SaysWhen(entry) && std::ranges::any_of(entry.values, [&](const Value& value) {
               return IsPlainLoss(value) && (!in_epochs_ || value.kind == RowKind::kEpoch);
             });
    };
    const size_t count = std::ranges::count_if(entries_, says_when);
    if (count == 0 || (in_epochs_ && 2 * count <= log_.epochs.size())) return;
    Drop([&](const Entry& entry, const Value& value) {
      return !SaysWhen(entry) && IsLoss(value) && !value.column->meaning.named_by_user();
    });
  }

  // Beside the losses of its steps, nanoGPT prints "step 250: train loss 1.9, val loss 2.0" now and then.
  void DropEvaluationsOnTrainingData() {
    std::map<const Column*, int> of_steps, beside_tests;
    for (const Entry& entry : entries_) {
      for (const Value& value : entry.values) {
        if (IsPlainLoss(value) && value.kind == RowKind::kStep)
          ++(entry.HasTestFigure() ? beside_tests : of_steps)[value.column];
      }
    }
    int most = 0;
    for (const auto& [column, count] : of_steps) most = std::max(most, count);
    Drop([&](const Entry&, const Value& value) {
      return value.kind == RowKind::kStep && beside_tests.contains(value.column) && !of_steps.contains(value.column) &&
             beside_tests[value.column] < most && !value.column->meaning.named_by_user();
    });
  }

  absl::Status SettleWhatPrecedesTraining() {
    if (std::ranges::none_of(entries_, [&](const Entry& entry) { return IsPlaced(entry); })) return absl::OkStatus();
    if (in_epochs_ && log_.first_epoch_is_summed_up) GiveTestsToTheEpochBelow();
    const auto look_of = [](const Entry& entry) {
      return std::pair(entry.wording, entry.counter.value_or(Counter()).total);
    };
    std::map<std::pair<size_t, int64_t>, Row> early;
    for (const Entry& entry : entries_) {
      if (!in_epochs_ || !std::ranges::any_of(entry.values, IsPlainLoss)) continue;
      if (!IsPlaced(entry)) early.try_emplace(look_of(entry), entry.row);
      if (!IsPlaced(entry) || entry.names_epoch || !early.contains(look_of(entry))) continue;
      return sheet_.ErrorAt(early[look_of(entry)],
                            "this loss comes before any line that names an epoch, so its epoch is unclear.\n"
                            "Print the epoch and the loss on one line, or remove this one.");
    }
    std::erase_if(entries_, [&](const Entry& entry) { return !IsPlaced(entry); });
    return absl::OkStatus();
  }

  // A script may test first, and name the epoch only when it sums it up.
  void GiveTestsToTheEpochBelow() {
    std::set<size_t> before_first, after_last;
    bool has_trained = false;
    for (const Entry& entry : entries_) {
      has_trained |= entry.epochs_before == 0 && entry.counter && !entry.HasTestFigure();
      if (entry.names_epoch || !entry.HasTestFigure()) continue;
      if (entry.epochs_before == 0) before_first.insert(entry.wording);
      if (entry.epochs_before == log_.epochs.size() && !has_trained) after_last.insert(entry.wording);
    }
    for (Entry& entry : entries_) {
      if (entry.names_epoch || !before_first.contains(entry.wording) || after_last.contains(entry.wording) ||
          !entry.HasTestFigure()) {
        continue;
      }
      entry.epoch = entry.epochs_before < log_.epochs.size() ? log_.epochs[entry.epochs_before] : "";
    }
  }

  // The last epoch has no more lines of a kind than the others have. The rest are about the trained model.
  void DropWhatFollowsTraining() {
    if (entries_.empty() || !IsPlaced(entries_.back())) return;
    const int64_t last = PeriodOf(entries_.back());
    const auto may_follow = [&](const Entry& entry, const Value& value) {
      if (!entry.Has(Role::kLoss)) return !entry.names_epoch && value.kind != RowKind::kStep;
      return !SaysWhen(entry) && !value.column->meaning.is_test_figure() && (!entry.counter || entry.counter->done());
    };
    std::map<std::tuple<Series, std::string_view, int64_t>, int> counts;
    std::map<Series, int> most;
    bool has_earlier = false;
    for (const Entry& entry : entries_) {
      has_earlier |= PeriodOf(entry) != last;
      for (const Value& value : entry.values) {
        if (PeriodOf(entry) == last || !may_follow(entry, value)) continue;
        int& record = most[SeriesOf(value)];
        record = std::max(record, ++counts[{SeriesOf(value), entry.rank, PeriodOf(entry)}]);
      }
    }
    Drop([&](const Entry& entry, const Value& value) {
      if (!has_earlier) return entry.is_unstated_test;
      if (PeriodOf(entry) != last || !may_follow(entry, value)) return false;
      const int usual = most[SeriesOf(value)];
      // An epoch may have one line of steps more than the others, and only the last may have the line of its last step.
      const bool is_a_step = IsLoss(value) && (usual > 2 || (entry.counter && usual == 0));
      return ++counts[{SeriesOf(value), entry.rank, last}] > usual + (is_a_step ? 1 : 0);
    });
  }

  // Calls `is_odd` for each value and the entry of the last one like it, if that is of the same epoch and has another
  // number. Doubts a series in which it often holds.
  void DoubtWhere(const std::function<bool(const Entry&, const Entry&, const Value&)>& is_odd,
                  std::string_view message) {
    std::map<std::pair<Series, std::string_view>, std::pair<const Entry*, std::string_view>> previous;
    std::map<Series, size_t> counts;
    for (const Entry& entry : entries_) {
      for (const Value& value : entry.values) {
        if (!IsLoss(value) && !value.column->meaning.is_test_figure()) continue;
        const auto [earlier, text] = std::exchange(previous[{SeriesOf(value), entry.rank}], {&entry, value.text});
        if (earlier == nullptr || text == value.text || (in_epochs_ && PeriodOf(*earlier) != PeriodOf(entry))) continue;
        if (is_odd(*earlier, entry, value) && IsOftenEnough(++counts[SeriesOf(value)])) {
          AddDoubt(value, entry.row, message, Doubt::Flag::kRows);
        }
      }
    }
  }

  void DoubtMixedLines() {
    DoubtWhere([](const Entry& earlier, const Entry& entry, const Value&) { return earlier.wording != entry.wording; },
               "is on this line and on lines of another wording, which may be about other data.\n"
               "Pick one kind of line with --pattern, or average both with --rows=mean.");
  }

  void DoubtRepeatedLoops() {
    DoubtWhere(
        [&](const Entry& earlier, const Entry& entry, const Value& value) {
          return in_epochs_ && IsLoss(value) && earlier.counter && entry.counter &&
                 entry.counter->position < earlier.counter->position &&
                 2 * entry.counter->position <= earlier.counter->position;
        },
        "has its steps begin anew within an epoch: for another rank, or for a test.\n"
        "Pass --rows=mean for ranks, or pick the lines of training with --pattern.");
  }

  void DoubtRepeatedTests() {
    std::map<const Entry*, int> losses_before;
    int losses = 0;
    for (const Entry& entry : entries_) {
      losses += entry.Has(Role::kLoss) ? 1 : 0;
      if (entry.HasTestFigure()) losses_before[&entry] = losses;
    }
    DoubtWhere(
        [&](const Entry& earlier, const Entry& entry, const Value& value) {
          const bool repeats =
              !entry.counter || (earlier.counter && earlier.counter->position == entry.counter->position);
          return !IsLoss(value) && value.kind != RowKind::kTestBatch && !entry.is_bar && repeats &&
                 earlier.epoch == entry.epoch && earlier.step == entry.step &&
                 losses_before[&earlier] == losses_before[&entry];
        },
        "comes twice with no training between: from two ranks, test sets or models.\n"
        "Pass --rows=mean or --rows=last, or pick one with --pattern.");
  }

  // "Accuracy: 85%, Avg loss: 0.3" after steps that have no accuracy is as likely a test as the epoch's summary.
  void DoubtUnstatedSummaries() {
    const auto is_plain_step = [](const Entry& e) {
      return e.counter && e.Has(Role::kLoss) && !e.Has(Role::kAccuracy);
    };
    if (std::ranges::any_of(entries_, &Entry::HasTestFigure) || std::ranges::none_of(entries_, is_plain_step)) return;
    for (const Entry& entry : entries_) {
      for (const Value& value : entry.values) {
        if (entry.counter || entry.names_epoch || !entry.Has(Role::kAccuracy) || !IsLoss(value) ||
            value.column->meaning.phase != Phase::kUnstated) {
          continue;
        }
        AddDoubt(
            value, entry.row,
            absl::StrCat("may be the epoch's training loss or a test's.\nSay which with --column=loss='",
                         value.column->name, "' or --column=test-loss='", value.column->name, "', or use --pattern."),
            Doubt::Flag::kColumn);
      }
    }
  }

  void WarnOfBars() {
    const Entry* last = nullptr;
    int64_t furthest = 0;
    for (const Entry& entry : entries_) {
      if (!entry.counter && entry.Has(Role::kLoss)) last = nullptr;  // The epoch's summary.
      const auto runs_on = [](const Value& v) { return IsLoss(v) && v.kind != RowKind::kStep; };
      if (!in_epochs_ || !entry.counter || entry.counter->total == 0 || !std::ranges::any_of(entry.values, runs_on))
        continue;
      if (last != nullptr && PeriodOf(*last) != PeriodOf(entry)) {
        furthest = last->counter->total == entry.counter->total ? last->counter->position : 0;
      }
      last = &entry;
    }
    if (last == nullptr) return;
    if (last->counter->position < furthest - furthest / 10) {
      sheet_.WarnAt(last->row, "the last epoch stops at step ", last->counter->position, " of ", last->counter->total,
                    ".");
    }
    if (last->values.front().kind == RowKind::kRunningMean && absl::StrContains(sheet_.Quote(last->row), "━")) {
      sheet_.WarnAt(last->row, "the loss is a progress bar's, which Keras 3 may have smoothed. Its history is exact.");
    }
  }

  void AddRows() {
    Column* place = sheet_.AddColumn(in_epochs_ ? "epoch" : "step");
    Column* rank = sheet_.AddColumn("rank");
    for (Entry& entry : entries_) {
      std::ranges::stable_sort(entry.values, {}, &Value::kind);
      std::optional<RowKind> kind;
      for (const Value& value : entry.values) {
        if (std::exchange(kind, value.kind) != value.kind) {
          sheet_.rows.push_back(entry.row);
          sheet_.rows.back().kind = value.kind;
          if (IsPlaced(entry))
            sheet_.AddCell(place, in_epochs_ ? std::string(entry.epoch) : std::to_string(*entry.step));
          sheet_.AddCell(rank, entry.rank);
        }
        sheet_.AddCell(value.column, value.text);
      }
    }
  }

  Sheet& sheet_;
  Transcript log_;
  std::deque<Entry>& entries_;
  const bool in_epochs_;
};

}  // namespace

absl::Status ReadConsole(Sheet& sheet) {
  sheet.format = "console output";
  sheet.rows_know_their_kind = true;
  ASSIGN_OR_RETURN(Transcript transcript, Transcribe(sheet));
  return Editor(sheet, std::move(transcript)).Edit();
}

}  // namespace lockstep::analysis
