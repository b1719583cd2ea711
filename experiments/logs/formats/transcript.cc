#include "experiments/logs/formats/transcript.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <set>

#include "absl/strings/numbers.h"

namespace lockstep::analysis {
namespace {

bool IsResult(const Figure& figure) {
  return figure.role == Role::kLoss || figure.role == Role::kTestLoss || figure.role == Role::kAccuracy ||
         figure.role == Role::kTopFive;
}

bool HasResultOf(const Statement& statement, Phase phase) {
  return std::ranges::any_of(statement.figures, [&](const Figure& f) { return IsResult(f) && f.phase == phase; });
}

// Where one rank stands.
struct Context {
  std::string_view epoch;
  bool names_epochs = false;
  std::optional<Counter> training;  // The last step of training in this epoch.
  std::optional<int64_t> step;
  std::optional<int64_t> test_step;  // While a test's own loop goes on.
  std::string test_word;             // Set while the lines are about a test.
  bool under_heading = false;        // Whether that is by a heading, or only by the line above.
};

// What a line's figures are about if they don't say.
enum class Subject { kTraining, kTest, kUnstatedTest, kUnknown };

class Transcriber {
 public:
  explicit Transcriber(Sheet& sheet) : sheet_(sheet) {}

  absl::Status Take(Statement& statement) {
    if (statement.is_aside) return absl::OkStatus();
    Context& context = contexts_[statement.rank];
    const bool under_heading = context.under_heading;
    RETURN_IF_ERROR(FollowEpoch(statement, context));
    const bool has_results = std::ranges::any_of(statement.figures, IsResult);
    const Subject subject = SubjectOf(statement, context);
    if (subject == Subject::kUnknown) return absl::OkStatus();
    for (Figure& figure : statement.figures) {
      if (figure.phase != Phase::kUnstated || subject == Subject::kTraining) continue;
      figure.phase = Phase::kTest;
      figure.phase_word = subject == Subject::kTest ? context.test_word : "eval";
    }
    const bool trains = std::ranges::any_of(
        statement.figures, [](const Figure& f) { return f.role == Role::kLoss && f.phase != Phase::kTest; });
    const bool in_test_loop = !trains && statement.step && IsAnotherLoop(*statement.step, context);
    if (in_test_loop && has_results) context.test_step = statement.step->position;
    if (statement.step && !in_test_loop && (has_results || statement.step->total == 0)) {
      context.step = statement.step->position;
    }
    // "Epoch 3 loss: 0.4" below "Validation:" may be either.
    if (under_heading && trains && !statement.step && !statement.epoch.empty()) ++statement.wording;
    AddEntry(statement, context, trains, in_test_loop, subject == Subject::kUnstatedTest);

    if (trains) {
      if (statement.step) context.training = statement.step;
      training_wordings_.insert(statement.wording);
      last_in_test_loop_.clear(), context.test_step.reset();
      context.test_word.clear(), context.under_heading = false;
    } else if (!statement.phase_word.empty() && (has_results || statement.is_heading || context.under_heading)) {
      const bool is_test = PhaseOf(statement.phase_word) == Phase::kTest;
      context.test_word = is_test ? statement.phase_word : "";
      context.under_heading = is_test && !has_results && statement.is_heading;
    } else if (has_results && !HasResultOf(statement, Phase::kUnstated) && subject == Subject::kTraining) {
      context.under_heading = false;
    }
    return absl::OkStatus();
  }

  // The first line of a test's loop passed for its summary until the second came.
  Transcript Finish() && {
    for (Entry& entry : transcript_.entries) {
      for (Value& value : entry.values) {
        if (entry.counter && value.kind == RowKind::kEpoch && in_batches_.contains(value.column))
          value.kind = RowKind::kTestBatch;
      }
    }
    return std::move(transcript_);
  }

 private:
  absl::Status FollowEpoch(Statement& statement, Context& context) {
    const std::string_view latest = transcript_.epochs.empty() ? "" : transcript_.epochs.back();
    if (statement.epoch_is_unnamed && !context.epoch.empty() &&
        EpochNumber(statement.epoch) > EpochNumber(context.epoch) + 1) {
      if (unnamed_epochs_) {
        return sheet_.ErrorAt(statement.row,
                              "the first counter of this line was taken for the epoch, and it leaps from ",
                              context.epoch, " to ", statement.epoch, ".\nName the counters with --pattern.");
      }
      statement.epoch = "";
    }
    if (statement.epoch.empty()) {
      // A rank that prints no epoch follows those that do.
      if (!context.names_epochs && context.epoch != latest) context = {.epoch = latest};
      return absl::OkStatus();
    }
    unnamed_epochs_ |= statement.epoch_is_unnamed;
    const bool is_new = context.epoch.empty() || EpochNumber(context.epoch) != EpochNumber(statement.epoch);
    if (is_new) context.training.reset(), context.test_step.reset();
    if (is_new || !statement.step) context.test_word.clear(), context.under_heading = false;
    context.epoch = statement.epoch, context.names_epochs = true;
    if (latest.empty()) {
      transcript_.first_epoch_is_summed_up =
          !statement.step && std::ranges::count(statement.figures, Role::kLoss, &Figure::role) > 0;
    }
    if (latest.empty() || EpochNumber(latest) != EpochNumber(statement.epoch))
      transcript_.epochs.push_back(statement.epoch);
    return absl::OkStatus();
  }

  static bool IsAnotherLoop(const Counter& counter, const Context& context) {
    if (!context.training) return counter.total > 0;
    // Without totals, a test that began below training's step may count on past it.
    if (counter.total == 0 && !context.test_word.empty() && context.test_step &&
        counter.position > *context.test_step &&
        (counter.position == context.training->position || *context.test_step >= context.training->position)) {
      return true;
    }
    return (counter.total > 0 && counter.total != context.training->total) ||
           counter.position < context.training->position;
  }

  Subject SubjectOf(const Statement& statement, const Context& context) const {
    const bool has_results = std::ranges::any_of(statement.figures, IsResult);
    if (has_results && (!HasResultOf(statement, Phase::kUnstated) || HasResultOf(statement, Phase::kTest))) {
      return Subject::kTraining;
    }
    if (!statement.step) {
      const bool is_test = !context.test_word.empty() && has_results &&
                           (context.under_heading || !training_wordings_.contains(statement.wording));
      return is_test ? Subject::kTest : Subject::kTraining;
    }
    // The first loop of an epoch is training, and so is what carries it on.
    if (!context.training || !IsAnotherLoop(*statement.step, context)) return Subject::kTraining;
    if (!context.test_word.empty()) return Subject::kTest;
    if (statement.step->total != context.training->total) {
      const int64_t lead = statement.step->position - EpochNumber(context.epoch);
      const bool may_count_epochs = !statement.step->done() && (lead == 0 || lead == 1);
      if (statement.step->total == 0 || context.training->total == 0) return Subject::kTraining;
      return may_count_epochs ? Subject::kUnknown : Subject::kUnstatedTest;
    }
    // The training data once more, with no new epoch. Else it is a rank that lags.
    const bool begins_anew = context.training->done() && statement.epoch.empty() && !context.epoch.empty();
    return begins_anew ? Subject::kUnknown : Subject::kTraining;
  }

  Column* ColumnOf(const Figure& figure, const Statement& statement, bool trains) {
    if (figure.role == Role::kTime || figure.role == Role::kSamplesPerSecond) {
      if (figure.phase == Phase::kTest && !trains) return nullptr;
      if (!figure.name.empty()) return sheet_.FindOrAddColumn(figure.name);
      // Beside a counter a bare duration may be a step's or what is left, except in Keras's "40/40 - 2s - loss: 0.4".
      const bool as_in_keras = statement.epoch.empty() && &figure == &statement.figures.front();
      if (statement.step && !(statement.step->done() && as_in_keras)) return nullptr;
      return sheet_.FindOrAddColumn(statement.step ? "epoch seconds" : "seconds");
    }
    const Meaning meaning = *sheet_.MeaningOf(figure.name);
    const bool is_own = meaning.named_by_user() && meaning.is_test_figure() == (figure.phase == Phase::kTest);
    const bool as_it_is = figure.phase_word.empty() || is_own || !IsResult(figure);
    return sheet_.FindOrAddColumn(as_it_is ? figure.name : absl::StrCat(figure.phase_word, " ", figure.name));
  }

  // Nothing if the figure is stale or of an unfinished test.
  std::optional<Value> ValueOf(const Figure& figure, Column* column, const Statement& statement, bool in_test_loop,
                               bool in_epochs) {
    const bool is_test = column->meaning.role != Role::kLoss && IsResult(figure);
    // Without epochs, a mean that runs on from the start of training is of no use.
    const bool has_mean = !figure.running_mean.empty() && IsResult(figure) && (in_epochs || is_test);
    Value value = {column, has_mean ? figure.running_mean : figure.value, RowKind::kStep};
    if (!statement.step && statement.bar == Bar::kNone) {
      value.kind = RowKind::kEpoch;
      if (has_mean && !with_running_means_.contains(figure.name)) {
        AddDoubt(value, statement.row, "has a second number in brackets.\nPick one with --pattern.",
                 Doubt::Flag::kPattern);
      }
      return value;
    }
    if (has_mean) with_running_means_.insert(figure.name);
    const bool is_done = !statement.step || (has_mean ? statement.step->nearly_done() : statement.step->done());
    const bool sums_up = is_test || column->meaning.span == Span::kEpoch;
    if (column->meaning.role == Role::kTime) {
      if (figure.name.empty()) value.kind = RowKind::kRunningMean;

    } else if (has_mean || statement.bar == Bar::kKeras) {
      if (is_test && in_test_loop && !is_done) return std::nullopt;
      value.kind = RowKind::kRunningMean;
    } else if (in_test_loop) {
      // One line at the end of a test sums it up.
      const int64_t position = statement.step->position;
      const bool goes_on =
          std::exchange(last_in_test_loop_.try_emplace(column, position).first->second, position) < position;
      if (goes_on || statement.bar != Bar::kNone || (statement.step->total > 0 && !is_done)) in_batches_.insert(column);
      value.kind = in_batches_.contains(column) ? RowKind::kTestBatch : RowKind::kEpoch;
    } else if (statement.bar == Bar::kTqdm) {
      // A bar shows the last epoch's test until it is done.
      if (sums_up && !is_done) return std::nullopt;
      value.kind = sums_up ? RowKind::kRunningMean : RowKind::kProgressBar;
    }
    return value;
  }

  void AddEntry(const Statement& statement, const Context& context, bool trains, bool in_test_loop, bool unstated) {
    Entry entry = {.row = statement.row,
                   .rank = statement.rank,
                   .epoch = context.epoch,
                   .names_epoch = !statement.epoch.empty(),
                   .epochs_before = transcript_.epochs.size(),
                   .step = context.step,
                   .counter = statement.step,
                   .is_bar = statement.bar != Bar::kNone,
                   .is_unstated_test = unstated,
                   .wording = statement.wording};
    for (const Figure& figure : statement.figures) {
      Column* column = ColumnOf(figure, statement, trains);
      if (column == nullptr) continue;
      const std::optional<Value> value = ValueOf(figure, column, statement, in_test_loop, !context.epoch.empty());
      if (!value) continue;
      const auto earlier = std::ranges::find(entry.values, column, &Value::column);
      if (earlier == entry.values.end()) {
        entry.values.push_back(*value);
      } else if (IsResult(figure) && earlier->text != value->text) {
        AddDoubt(*earlier, statement.row, "has two values on this line.\nPick one with --pattern.",
                 Doubt::Flag::kPattern);
      }
    }
    if (!entry.values.empty()) transcript_.entries.push_back(std::move(entry));
  }

  Sheet& sheet_;
  Transcript transcript_;
  std::map<std::string_view, Context> contexts_;  // By rank.
  std::set<size_t> training_wordings_;
  std::set<std::string> with_running_means_;
  std::map<const Column*, int64_t> last_in_test_loop_;
  std::set<const Column*> in_batches_;
  bool unnamed_epochs_ = false;
};

}  // namespace

bool Entry::Has(Role role) const { return std::ranges::count(values, role, &Value::role) > 0; }

bool Entry::HasTestFigure() const {
  return std::ranges::any_of(values, [](const Value& value) { return value.column->meaning.is_test_figure(); });
}

absl::StatusOr<Transcript> Transcribe(Sheet& sheet) {
  Transcriber transcriber(sheet);
  for (Lines lines(sheet.text()); lines.Next();) {
    for (Statement& statement : StatementsOf(lines.text(), lines.number(), sheet)) {
      RETURN_IF_ERROR(transcriber.Take(statement));
    }
  }
  return std::move(transcriber).Finish();
}

int64_t EpochNumber(std::string_view text) {
  double number = 0;
  const bool is_number = absl::SimpleAtod(text.substr(0, text.find('/')), &number) && std::abs(number) < 1e15;
  return is_number ? static_cast<int64_t>(std::ceil(number)) : -1;
}

void AddDoubt(const Value& value, const Row& row, std::string_view message, Doubt::Flag flag) {
  std::vector<Doubt>& doubts = value.column->doubts;
  if (std::ranges::none_of(doubts, [&](const Doubt& d) { return d.kind == value.kind && d.settled_by == flag; })) {
    doubts.push_back({value.kind, row, absl::StrCat("'", value.column->name, "' ", message), flag});
  }
}

}  // namespace lockstep::analysis
