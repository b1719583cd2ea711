#include "experiments/logs/clocks.h"

#include <algorithm>

namespace lockstep::analysis {
namespace {

// Settles a likely clock by the shape of the times: a running total grows about as the epochs do.
std::optional<Clock> ClockOf(const Curve& times, Clock named) {
  constexpr size_t kTooManyForChance = 6;
  if (named != Clock::kLikelyEpoch && named != Clock::kLikelyRunningTotal) return named;
  const bool rises = std::ranges::adjacent_find(times, [](const auto& a, const auto& b) {
                       return b.second.last <= a.second.last;
                     }) == times.end();
  const double growth = times.rbegin()->second.last / times.begin()->second.last;
  if (rises && named == Clock::kLikelyRunningTotal) {
    if (growth >= 1.5 || times.size() >= kTooManyForChance) return Clock::kRunningTotal;
    if (times.begin()->first > 1) return std::nullopt;
  }
  // A time of day, or a total that began earlier, creeps up.
  constexpr double kHour = 3600;
  if (rises && growth < 1.5 &&
      (times.size() >= kTooManyForChance || (times.size() > 1 && times.begin()->second.last > kHour))) {
    return std::nullopt;
  }
  if (!rises || times.size() < 3 || growth < 1.5) return Clock::kEpoch;
  if (growth > static_cast<double>(times.size() + 1) / 2) return Clock::kRunningTotal;
  return std::nullopt;
}

}  // namespace

absl::StatusOr<std::map<int, double>> SecondsOf(const Sheet& sheet, const Source& source, const Curve& times,
                                                RowRule rule, std::string& how) {
  const Meaning& meaning = source.column->meaning;
  const std::string& name = source.column->name;
  const std::optional<Clock> clock = ClockOf(times, meaning.clock);
  if (times.begin()->second.last > 1e8) {
    return sheet.ErrorAt(source.first_row, "'", name,
                         "' holds dates, which don't say when training began.\nLog each epoch's seconds.");
  }
  // A table of epochs may have a column of steps too.
  const bool may_be_of_steps = source.kind == RowKind::kEpoch ? HasSeveralRows(times) && rule == RowRule::kUnstated
                                                              : HasSeveralRows(times) || sheet.rows_know_their_kind ||
                                                                    sheet.axis() != Axis::kEpochs;
  // A log may print only one step in ten, so step times are added up only when the user says so.
  if (!clock || (clock == Clock::kStep && !meaning.named_by_user()) ||
      (clock == Clock::kEpoch && meaning.clock != Clock::kEpoch && may_be_of_steps)) {
    return sheet.ErrorAt(source.first_row, "'", name, "' may be the time of an epoch, of a step, or since the start.\n",
                         "Say which with --column=seconds=NAME, step-seconds=NAME or elapsed=NAME.");
  }
  how = clock == Clock::kRunningTotal ? " (a running total)"
        : clock == Clock::kStep       ? " (sum of each epoch's rows)"
                                      : "";
  const bool takes_last = rule == RowRule::kLast || source.kind == RowKind::kRunningMean;
  std::map<int, double> seconds;
  int previous = std::min(times.begin()->first, 1) - 1;
  double so_far = 0;
  for (const auto& [number, tally] : times) {
    double value = clock == Clock::kStep ? tally.sum : takes_last ? tally.last : tally.mean;
    if (clock == Clock::kRunningTotal) value = (tally.last - so_far) / (number - previous);
    if (value < 0) {
      return sheet.ErrorAt(tally.first_row, "'", name, "' gives epoch ", number, " a time below zero.\nCorrect it.");
    }
    seconds[number] = value;
    previous = number, so_far = tally.last;
  }
  return seconds;
}

}  // namespace lockstep::analysis
