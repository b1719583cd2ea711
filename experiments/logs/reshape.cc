#include "experiments/logs/reshape.h"

#include <algorithm>
#include <functional>
#include <map>

#include "absl/strings/ascii.h"

namespace lockstep::analysis {
namespace {

bool IsFigure(const Column& column) {
  const Role role = column.meaning.role;
  return role == Role::kLoss || role == Role::kTestLoss || role == Role::kAccuracy || role == Role::kTopFive ||
         role == Role::kTime || role == Role::kSamplesPerSecond;
}

void KeepRows(Column& column, const std::function<bool(int)>& wanted) {
  Cells kept;
  for (const Cell cell : column.cells) {
    if (wanted(cell.row)) kept.Add(cell.row, cell.text);
  }
  column.cells = std::move(kept);
}

// The row with Hugging Face's runtime has the mean loss of all epochs, and the tests below it are of the best model.
void DropClosingRows(Sheet& sheet) {
  const Column* runtime = sheet.BestColumn(Role::kRuntime);
  if (runtime == nullptr || 2 * runtime->cells.size() > sheet.rows.size()) return;
  std::vector<bool> closes(sheet.rows.size()), trains(sheet.rows.size());
  for (const Cell cell : runtime->cells) closes[cell.row] = true;
  for (const Column& column : sheet.columns) {
    if (column.meaning.role != Role::kLoss || column.cells.size() <= runtime->cells.size()) continue;
    for (const Cell cell : column.cells) trains[cell.row] = true;
  }
  for (size_t row = 1; row < closes.size(); ++row) closes[row] = closes[row] || (closes[row - 1] && !trains[row]);
  for (Column& column : sheet.columns) {
    if (IsFigure(column) || column.meaning.role == Role::kEpoch)
      KeepRows(column, [&](int row) { return !closes[row]; });
  }
}

void SeparateTestRows(Sheet& sheet) {
  const Column* labels = sheet.BestColumn(Role::kPhase);
  if (labels == nullptr) return;
  // A column called "train" holds true or false.
  const bool is_switch = labels->meaning.fit == Meaning::kDoubtful;
  std::map<std::string, std::vector<bool>> rows_by_label;
  std::vector<bool> is_other(sheet.rows.size());
  bool names_a_phase = false, names_training = false;
  for (const Cell cell : labels->cells) {
    std::string label = absl::AsciiStrToLower(cell.text);
    if (is_switch && IsOneOf(label, {"true", "false"})) label = label == "true" ? "train" : "eval";
    const Phase phase = PhaseOf(label);
    names_a_phase |= phase != Phase::kUnstated;
    names_training |= phase == Phase::kTraining;
    is_other[cell.row] = phase != Phase::kTraining;
    if (phase == Phase::kTest) rows_by_label.try_emplace(label, sheet.rows.size()).first->second[cell.row] = true;
    if (rows_by_label.size() > 16) return;
  }
  if (!names_a_phase) return;
  const auto trains = [&](int row) {
    return names_training ? !is_other[row]
                          : std::ranges::none_of(rows_by_label, [&](const auto& label) { return label.second[row]; });
  };
  // By number, as the loop adds columns.
  for (size_t i = 0, count = sheet.columns.size(); i < count; ++i) {
    Column& column = sheet.columns[i];
    const Role role = column.meaning.role;
    if (!IsFigure(column) || (column.meaning.phase == Phase::kTest && !column.meaning.named_by_user())) continue;
    for (const auto& [label, rows] : rows_by_label) {
      if (role == Role::kTime || role == Role::kSamplesPerSecond || column.meaning.phase == Phase::kTraining) break;
      Column& moved = sheet.columns.emplace_back(absl::StrCat(label, " ", column.name), column.meaning, column.cells);
      KeepRows(moved, [&](int row) { return rows[row]; });
      moved.meaning.role = role == Role::kLoss ? Role::kTestLoss : role;
      moved.meaning.phase = Phase::kTest;
      if (moved.meaning.fit != Meaning::kDoubtful) moved.meaning.fit += label.starts_with("test") ? 8 : 4;
    }
    const bool is_accuracy = role == Role::kAccuracy || role == Role::kTopFive;
    KeepRows(column, [&](int row) { return trains(row) && !(is_accuracy && !rows_by_label.empty()); });
  }
}

// fastai and Hugging Face write "train_loss, valid_loss, accuracy", and Ultralytics "train/loss,
// metrics/accuracy_top1".
bool StandsWithTheTest(const Sheet& sheet, const Column& accuracy) {
  const Column* loss = sheet.BestColumn(Role::kLoss);
  const Column* test_loss = sheet.BestColumn(Role::kTestLoss);
  if (loss == nullptr || test_loss == nullptr || loss->meaning.phase != Phase::kTraining) return false;
  if (WordsOf(accuracy.name).front() == "metrics") return true;
  const auto place = [&](const Column* column) {
    return std::ranges::find(sheet.columns, column, [](const Column& c) { return &c; });
  };
  return accuracy.cells.front().row == test_loss->cells.front().row && place(loss) < place(test_loss) &&
         place(test_loss) < place(&accuracy);
}

// Of two losses an epoch, the one with the accuracy beside it may be a test's.
void DoubtLossesThatComeInPairs(Sheet& sheet, const Column& accuracy) {
  const Row& row = sheet.rows[accuracy.cells.front().row];
  if (sheet.BestColumn(Role::kTestLoss) != nullptr) return;
  for (Column& loss : sheet.columns) {
    if (loss.meaning.role != Role::kLoss || loss.meaning.phase != Phase::kUnstated ||
        loss.cells.size() != 2 * accuracy.cells.size() || (*++loss.cells.begin()).row != accuracy.cells.front().row) {
      continue;
    }
    loss.doubts.push_back(
        {RowKind::kEpoch, row,
         absl::StrCat("every other '", loss.name, "' has an accuracy beside it, and may be a test's.\n",
                      "Pick the training loss with --pattern, or average both with --rows=mean."),
         Doubt::Flag::kRows});
  }
}

void SettleBareAccuracies(Sheet& sheet) {
  const auto is_accuracy = [](const Column& c) { return c.meaning.role == Role::kAccuracy && !c.cells.empty(); };
  bool is_settled =
      std::ranges::any_of(sheet.columns, [&](const Column& c) { return is_accuracy(c) && c.meaning.is_test_figure(); });
  for (Column& column : sheet.columns) {
    if (!is_accuracy(column) || column.meaning.is_test_figure()) continue;
    if (!is_settled && StandsWithTheTest(sheet, column)) {
      column.meaning.phase = Phase::kTest;
      continue;
    }
    if (!std::exchange(is_settled, true)) {
      DoubtLossesThatComeInPairs(sheet, column);
      sheet.WarnAt(sheet.rows[column.cells.front().row], "'", column.name,
                   "' is left out, as it may be on the training data. If it is a test's, pass --column=accuracy='",
                   column.name, "'.");
    }
    column.cells = {};
  }
}

}  // namespace

void SpreadNamedValues(Sheet& sheet) {
  const Column* names = sheet.BestColumn(Role::kMetric);
  const Column* values = sheet.BestColumn(Role::kValue);
  if (names == nullptr || values == nullptr || sheet.BestColumn(Role::kLoss) != nullptr) return;
  sheet.one_figure_a_row = true;
  std::map<std::string_view, Column*> columns;
  Cells::Iterator name = names->cells.begin();
  for (const Cell value : values->cells) {
    while (name != names->cells.end() && (*name).row < value.row) ++name;
    if (name == names->cells.end() || (*name).row != value.row) continue;
    const auto [column, is_new] = columns.try_emplace((*name).text);
    if (is_new) column->second = sheet.AddColumn((*name).text);
    if (column->second != nullptr) column->second->cells.Add(value.row, value.text);
  }
}

void SeparatePhases(Sheet& sheet) {
  DropClosingRows(sheet);
  SeparateTestRows(sheet);
  SettleBareAccuracies(sheet);
}

}  // namespace lockstep::analysis
