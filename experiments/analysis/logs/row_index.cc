#include "experiments/analysis/logs/row_index.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <set>

#include "absl/strings/ascii.h"

namespace lockstep::analysis {
namespace {

constexpr double kMaxEpoch = 1e8;  // Above it lie the Unix times that some logs call "epoch".

const Column* BestColumn(const Sheet& sheet, Role role) {
  const Column* best = nullptr;
  for (const Column& column : sheet.columns) {
    if (column.meaning.role != role || column.cells.empty()) continue;
    if (best == nullptr || column.meaning.fit > best->meaning.fit) best = &column;
  }
  return best;
}

// Numbers a column's distinct texts in the order they come. A row without one has the first.
struct Labels {
  Labels(const Sheet& sheet, Role role) : of_row(sheet.rows.size()) {
    std::map<std::string_view, int> numbers;
    if (const Column* column = BestColumn(sheet, role)) {
      for (const Cell& cell : column->cells) {
        const auto [entry, is_new] = numbers.try_emplace(cell.text, static_cast<int>(firsts.size()));
        if (is_new) firsts.push_back(&cell);
        of_row[cell.row] = entry->second;
      }
    }
  }

  std::vector<int> of_row;
  std::vector<const Cell*> firsts;
};

void SeparateTestPhase(Sheet& sheet) {
  const Column* phase = BestColumn(sheet, Role::kPhase);
  if (phase == nullptr) return;
  std::vector<bool> is_test(sheet.rows.size());
  for (const Cell& cell : phase->cells) is_test[cell.row] = IsTestWord(absl::AsciiStrToLower(cell.text));
  // By number, as the loop adds columns.
  for (size_t i = 0, count = sheet.columns.size(); i < count; ++i) {
    Column& column = sheet.columns[i];
    const Role role = column.meaning.role;
    if (role != Role::kLoss && role != Role::kAccuracy && role != Role::kTime && role != Role::kSamplesPerSecond)
      continue;
    Column moved = {column.name + " of the test rows", column.meaning};
    moved.meaning.role = role == Role::kLoss ? Role::kTestLoss : role;
    ++moved.meaning.fit;
    const auto in_test_row = [&](const Cell& cell) { return is_test[cell.row]; };
    std::ranges::copy_if(column.cells, std::back_inserter(moved.cells), in_test_row);
    std::erase_if(column.cells, in_test_row);
    if (role == Role::kLoss || role == Role::kAccuracy) sheet.columns.push_back(std::move(moved));
  }
}

absl::Status PlaceInEpochs(const Sheet& sheet, const NumberReader& numbers, RowIndex& index) {
  const Column& column = *BestColumn(sheet, Role::kEpoch);
  bool fractional = false;
  for (const Cell& cell : column.cells) {
    ASSIGN_OR_RETURN(const double epoch, numbers.Read(column, cell));
    if (!(epoch >= 0 && epoch <= kMaxEpoch)) {
      return sheet.ErrorAt(
          sheet.rows[cell.row].line, "'", cell.text, "' in '", column.name,
          "' can't be the number of an epoch.\nCorrect it, or name the column with --column=epoch=NAME.");
    }
    fractional |= epoch != std::ceil(epoch);
    index.places[cell.row].epoch = static_cast<int64_t>(std::ceil(epoch));
  }
  for (RowIndex::Place& place : index.places) {
    if (fractional && place.epoch == 0) place.epoch = 1;
  }
  return absl::OkStatus();
}

// Scripts often give each rank a seed of its own. That is still one run.
bool SeedsAreRanks(const Labels& seeds, const Labels& ranks) {
  std::set<std::pair<int, int>> pairs;
  for (size_t row = 0; row < seeds.of_row.size(); ++row) pairs.emplace(seeds.of_row[row], ranks.of_row[row]);
  return ranks.firsts.size() > 1 && pairs.size() == seeds.firsts.size();
}

}  // namespace

absl::StatusOr<RowIndex> IndexRows(Sheet& sheet, const NumberReader& numbers) {
  SeparateTestPhase(sheet);
  if (const Column* step = BestColumn(sheet, Role::kStep)) {
    for (const Cell& cell : step->cells) sheet.rows[cell.row].kind = RowKind::kStep;
  }
  RowIndex index = {.places = std::vector<RowIndex::Place>(sheet.rows.size())};
  RETURN_IF_ERROR(PlaceInEpochs(sheet, numbers, index));

  const Labels variants(sheet, Role::kVariant);
  const Labels ranks(sheet, Role::kRank);
  Labels seeds(sheet, Role::kSeed);
  if (SeedsAreRanks(seeds, ranks)) std::ranges::fill(seeds.of_row, 0);
  index.ranks = std::max(1, static_cast<int>(ranks.firsts.size()));

  std::map<std::pair<int, int>, int> runs;
  for (size_t row = 0; row < sheet.rows.size(); ++row) {
    const auto [run, is_new] =
        runs.try_emplace({variants.of_row[row], seeds.of_row[row]}, static_cast<int>(runs.size()));
    index.places[row].run = run->second;
    index.places[row].rank = ranks.of_row[row];
    if (!is_new) continue;
    RowIndex::RunName& name = index.runs.emplace_back();
    if (variants.firsts.size() > 1) name.variant = variants.firsts[variants.of_row[row]]->text;
    if (seeds.firsts.empty()) continue;
    const Cell& cell = *seeds.firsts[seeds.of_row[row]];
    ASSIGN_OR_RETURN(const double seed, numbers.Read(*BestColumn(sheet, Role::kSeed), cell));
    if (!(std::abs(seed) < 9e18) || seed != std::floor(seed)) {
      return sheet.ErrorAt(sheet.rows[cell.row].line, "the seed '", cell.text, "' is not a whole number.\nCorrect it.");
    }
    name.seed = static_cast<int64_t>(seed);
  }
  return index;
}

}  // namespace lockstep::analysis
