#include "experiments/logs/tallies.h"

#include <algorithm>
#include <cmath>

#include "experiments/logs/settling.h"

namespace lockstep::analysis {
namespace {

// Logarithms of odds: 150 to 1, and 160,000 to 1.
constexpr double kLikely = 5;
constexpr double kCertain = 12;
constexpr double kNegligibleShare = 0.005;

struct RankTally {
  Tally tally;
  Settling settling;
};

using ByPlace = std::map<RowIndex::Place, RankTally>;

// Any loss settles in its first epoch, so that one counts only if it is all there is, and is never conclusive.
double SettlingOf(const ByPlace& places, const std::vector<Curve>& curves) {
  const bool has_later = std::ranges::any_of(curves, [](const Curve& curve) { return curve.size() > 1; });
  double evidence = 0;
  int64_t values = 0, impossible = 0;
  for (const auto& [place, own] : places) {
    if (has_later && place.epoch == curves[place.run].begin()->first) continue;
    evidence += own.settling.evidence(), impossible += own.settling.impossible(), values += own.tally.rows;
  }
  if (10 * impossible > values && values >= 10) return has_later ? std::min(evidence, kLikely) : -kCertain;
  return has_later ? evidence : std::min(evidence, kLikely);
}

}  // namespace

absl::StatusOr<Tallies> TallyEpochs(const Sheet& sheet, const NumberReader& numbers, const RowIndex& index,
                                    const Source& source, RowRule rule) {
  const bool is_loss = source.column->meaning.role == Role::kLoss;
  ByPlace places;
  std::map<std::pair<int, int>, int> furthest;
  for (const Cell cell : source.column->cells) {
    const Row& row = sheet.rows[cell.row];
    const RowIndex::Place& place = index.places[cell.row];
    if (row.kind != source.kind || (place.epoch == RowIndex::kNoEpoch && !is_loss)) continue;
    if (place.epoch == RowIndex::kNoEpoch) {
      return sheet.ErrorAt(row, "this row has a loss and no epoch.\nFill the epoch in, or remove the row.");
    }
    ASSIGN_OR_RETURN(const double value, numbers.Read(*source.column, cell));
    if (!is_loss && !std::isfinite(value)) continue;
    auto& [tally, settling] = places.try_emplace(places.end(), place)->second;
    int& reached = furthest[{place.run, place.rank}];
    // Ranks that don't say who they are overtake each other by a few lines where an epoch ends.
    const bool overtaken = place.epoch + 1 == reached && tally.rows > 1 &&
                           places[{place.run, reached, place.rank}].tally.rows < tally.rows;
    if (is_loss && rule == RowRule::kUnstated && tally.rows > 0 && place.epoch < reached && !overtaken) {
      return sheet.ErrorAt(row, "epoch ", place.epoch, " comes again after epoch ", reached,
                           ". The file may hold several runs, several ranks, or a restart.\nSplit it into one file "
                           "a run, or pass --rows=mean (ranks) or --rows=last (a restart).");
    }
    reached = std::max(reached, place.epoch);
    if (tally.rows == 0) tally.first_row = row;
    tally.sum += value, tally.last = value, tally.last_row = row, ++tally.rows;
    settling.Add(value);
  }

  Tallies tallies = {std::vector<Curve>(index.runs.size())};
  int ranks = 0;
  for (const auto& [place, own] : places) {
    Curve& curve = tallies.curves[place.run];
    Tally& all = curve.try_emplace(curve.end(), place.epoch)->second;
    ranks = all.rows == 0 ? 1 : ranks + 1;
    const auto blend = [&](double so_far, double next) {
      return ranks == 1 ? next : std::lerp(so_far, next, 1.0 / ranks);
    };
    const Tally& tally = own.tally;
    all = {blend(all.mean, tally.sum / tally.rows),
           blend(all.last, tally.last),
           blend(all.sum, tally.sum),
           std::max(all.rows, tally.rows),
           ranks == 1 ? tally.first_row : all.first_row,
           ranks == 1 ? tally.last_row : all.last_row};
  }
  tallies.settling = SettlingOf(places, tallies.curves);
  return tallies;
}

bool HasSeveralRows(const Curve& curve) {
  return std::ranges::any_of(curve, [](const auto& entry) { return entry.second.rows > 1; });
}

absl::StatusOr<bool> LossIsLastRow(const Sheet& sheet, const Source& source, const Tallies& tallies, RowRule rule) {
  if (source.kind == RowKind::kRunningMean) return true;
  if (rule != RowRule::kUnstated) return rule == RowRule::kLast;
  const Span span = source.column->meaning.span;
  const bool may_run_on = source.kind == RowKind::kProgressBar ||
                          (source.kind == RowKind::kStep && (span == Span::kMean || span == Span::kEpoch));
  if (tallies.settling >= kCertain) return true;
  if (may_run_on ? tallies.settling <= -kLikely : tallies.settling < kLikely) return false;
  for (const Curve& curve : tallies.curves) {
    for (const auto& [number, tally] : curve) {
      if (!(std::abs(tally.mean - tally.last) > kNegligibleShare * std::abs(tally.mean))) continue;
      return sheet.ErrorAt(tally.first_row, "'", source.column->name,
                           "' may be the loss of the latest steps, or a running mean of the epoch.\n"
                           "Pass --rows=mean for steps, or --rows=last for a running mean.");
    }
  }
  return false;
}

}  // namespace lockstep::analysis
