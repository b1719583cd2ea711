#include "experiments/logs/row_index.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <set>

#include "absl/strings/ascii.h"

namespace lockstep::analysis {
namespace {

constexpr size_t kMostRuns = 1000;

// macOS stores "é" as "e" and an accent. Both give "?" here, with whether any accent stood apart.
std::pair<std::string, bool> WithoutAccents(std::string_view text) {
  std::pair<std::string, bool> result;
  auto& [plain, has_separate_accents] = result;
  for (size_t i = 0; i < text.size(); ++i) {
    const bool is_accent = text[i] == '\xcc' && !plain.empty();
    const bool is_accented = text[i] >= '\xc3' && text[i] <= '\xc7';
    if (is_accent) plain.pop_back(), has_separate_accents = true;
    plain.push_back(is_accent || is_accented ? (++i, '?') : text[i]);
  }
  return result;
}

// Numbers a column's distinct texts, in any letter case, in the order they come. A row without one has the first.
class Labels {
 public:
  Labels(const Sheet& sheet, Role role) {
    const Column* column = sheet.BestColumn(role);
    if (column == nullptr) return;
    of_row_.resize(sheet.rows.size());
    std::map<std::string, int> numbers;
    std::map<std::pair<std::string, bool>, int> by_letters;
    for (const Cell cell : column->cells) {
      const auto [entry, is_new] =
          numbers.try_emplace(absl::AsciiStrToLower(cell.text), static_cast<int>(firsts.size()));
      if (is_new) {
        const auto [letters, is_decomposed] = WithoutAccents(entry->first);
        const auto twin = by_letters.find({letters, !is_decomposed});
        if (twin != by_letters.end()) entry->second = twin->second;
        if (twin == by_letters.end()) firsts.push_back(cell);
        by_letters.try_emplace({letters, is_decomposed}, entry->second);
      }
      of_row_[cell.row] = entry->second;
    }
  }

  int Of(size_t row) const { return of_row_.empty() ? 0 : of_row_[row]; }
  void Merge() { of_row_.clear(); }

  std::vector<Cell> firsts;

 private:
  std::vector<int> of_row_;
};

// Scripts often give each rank a seed of its own. That is still one run.
bool SeedsAreRanks(const Labels& seeds, const Labels& ranks, size_t rows) {
  if (ranks.firsts.size() <= 1) return false;
  std::set<std::pair<int, int>> pairs;
  for (size_t row = 0; row < rows; ++row) pairs.emplace(seeds.Of(row), ranks.Of(row));
  return pairs.size() == seeds.firsts.size();
}

absl::StatusOr<int64_t> SeedIn(const Cell& cell, const Sheet& sheet, const NumberReader& numbers) {
  ASSIGN_OR_RETURN(const double seed, numbers.Read(*sheet.BestColumn(Role::kSeed), cell));
  if (std::abs(seed) < 9e18 && seed == std::floor(seed)) return static_cast<int64_t>(seed);
  return sheet.ErrorAt(sheet.rows[cell.row], "the seed '", cell.text, "' is not a whole number.\nCorrect it.");
}

}  // namespace

absl::StatusOr<RowIndex> IndexRows(const Sheet& sheet, const NumberReader& numbers) {
  RowIndex index = {.places = std::vector<RowIndex::Place>(sheet.rows.size())};
  const Labels variants(sheet, Role::kVariant);
  const Labels ranks(sheet, Role::kRank);
  Labels seeds(sheet, Role::kSeed);
  if (SeedsAreRanks(seeds, ranks, sheet.rows.size())) seeds.Merge();
  index.ranks = std::max(1, static_cast<int>(ranks.firsts.size()));

  std::map<std::pair<int, int>, int> runs;
  for (size_t row = 0; row < sheet.rows.size(); ++row) {
    const auto [run, is_new] = runs.try_emplace({variants.Of(row), seeds.Of(row)}, static_cast<int>(runs.size()));
    index.places[row].run = run->second;
    index.places[row].rank = ranks.Of(row);
    if (!is_new) continue;
    if (runs.size() > kMostRuns) {
      return sheet.ErrorAt(sheet.rows[row], "here begins one run more than ", kMostRuns,
                           ", the limit for a log.\nSplit it, or rename the column that sets its rows apart.");
    }
    RowIndex::RunName& name = index.runs.emplace_back();
    if (variants.firsts.size() > 1) name.variant = variants.firsts[variants.Of(row)].text;
    if (seeds.firsts.empty()) continue;
    ASSIGN_OR_RETURN(name.seed, SeedIn(seeds.firsts[seeds.Of(row)], sheet, numbers));
  }
  return index;
}

}  // namespace lockstep::analysis
