#include "experiments/logs/sources.h"

#include <algorithm>
#include <map>
#include <tuple>

namespace lockstep::analysis {
namespace {

std::vector<Source> SourcesOf(const Sheet& sheet, const RowIndex& index, Role role) {
  std::vector<Source> sources;
  for (const Column& column : sheet.columns) {
    if (column.meaning.role != role) continue;
    std::map<RowKind, std::pair<Row, std::vector<int>>> by_kind;
    for (const Cell cell : column.cells) {
      const Row& row = sheet.rows[cell.row];
      std::vector<int>& epochs = by_kind.try_emplace(row.kind, row, std::vector<int>()).first->second.second;
      if (epochs.empty() || epochs.back() != index.places[cell.row].epoch)
        epochs.push_back(index.places[cell.row].epoch);
    }
    for (auto& [kind, found] : by_kind) {
      std::ranges::sort(found.second);
      sources.emplace_back(&column, kind, found.first,
                           std::ranges::unique(found.second).begin() - found.second.begin());
    }
  }
  return sources;
}

absl::Status RefuseIfInDoubt(const Sheet& sheet, const Source& source, RowRule rule) {
  if (source.kind == RowKind::kTestBatch && rule == RowRule::kUnstated) {
    return sheet.ErrorAt(
        source.first_row, "'", source.column->name,
        "' may be that of one batch of the test, or a running mean.\nPass --rows=mean or --rows=last.");
  }
  for (const Doubt& doubt : source.column->doubts) {
    const bool is_settled = (doubt.settled_by == Doubt::Flag::kRows && rule != RowRule::kUnstated) ||
                            (doubt.settled_by == Doubt::Flag::kColumn && source.column->meaning.named_by_user());
    if (!is_settled && doubt.kind.value_or(source.kind) == source.kind) return sheet.ErrorAt(doubt.row, doubt.message);
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<std::optional<Source>> ChooseSource(const Sheet& sheet, const RowIndex& index, Role role, RowRule rule) {
  std::vector<Source> sources = SourcesOf(sheet, index, role);
  if (sources.empty()) return std::nullopt;
  const size_t most = std::ranges::max(sources, {}, &Source::epochs).epochs;
  const auto merit = [&](const Source& source) {
    const Meaning& meaning = source.column->meaning;
    // A closing remark is no curve, but the last epoch of a stopped run may lack its summary.
    const bool covers = source.epochs + 1 >= most && 2 * source.epochs > most;
    // Any whole test is as good as another, so there the name decides.
    const RowKind trust = meaning.is_test_figure() ? std::min(source.kind, RowKind::kProgressBar) : source.kind;
    return std::tuple(meaning.named_by_user(), covers, meaning.fit != Meaning::kDoubtful, trust, meaning.fit,
                      source.kind);
  };
  std::ranges::stable_sort(sources, std::greater(), merit);
  if (sources.size() > 1 && merit(sources[0]) == merit(sources[1])) {
    return sheet.ErrorAt(sources[1].first_row, "both '", sources[0].column->name, "' and '", sources[1].column->name,
                         "' could be the ", NameOf(role), ".\nChoose with --column=", NameOf(role), "=NAME.");
  }
  RETURN_IF_ERROR(RefuseIfInDoubt(sheet, sources.front(), rule));
  return sources.front();
}

}  // namespace lockstep::analysis
