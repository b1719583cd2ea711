#include "experiments/analysis/summary.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <limits>

namespace lockstep::analysis {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

using Figure = std::optional<double>;

std::optional<Estimate> EstimateIfAny(const std::vector<double>& values) {
  return values.empty() ? std::nullopt : std::optional(EstimateMean(values));
}

Figure MeanIfAny(const std::vector<double>& values) {
  return values.empty() ? std::nullopt : Figure(EstimateMean(values).mean);
}

void AddIfAny(std::vector<double>& values, Figure value) {
  if (value) values.push_back(*value);
}

std::optional<Estimate> OverSeeds(const Variant& variant, const std::function<Figure(const Run&)>& figure) {
  std::vector<double> values;
  for (const Run& run : variant.runs) AddIfAny(values, figure(run));
  return EstimateIfAny(values);
}

Figure MeanOverEpochs(const Run& run, const std::function<Figure(const Epoch&)>& figure) {
  std::vector<double> values;
  for (const Epoch& epoch : run.epochs) AddIfAny(values, figure(epoch));
  return MeanIfAny(values);
}

// A rate over the whole run, in which long epochs weigh more.
Figure PerSecond(const Run& run, const std::function<Figure(const Epoch&)>& amount) {
  double total = 0;
  double seconds = 0;
  for (const Epoch& epoch : run.epochs) {
    if (const Figure value = epoch.seconds ? amount(epoch) : std::nullopt) total += *value, seconds += *epoch.seconds;
  }
  return seconds > 0 ? Figure(total / seconds) : std::nullopt;
}

Figure SamplesPerSecond(const Run& run) {
  const Figure rate = PerSecond(run, [](const Epoch& epoch) {
    return epoch.samples_per_second ? Figure(*epoch.samples_per_second * *epoch.seconds) : std::nullopt;
  });
  return rate ? rate : MeanOverEpochs(run, &Epoch::samples_per_second);
}

// By epoch. Epochs that a log skips are taken to be as long as the next one that it has.
std::vector<Figure> ElapsedSeconds(const Run& run) {
  std::vector<Figure> elapsed;
  double total = 0;
  int64_t timed = 0;
  for (const Epoch& epoch : run.epochs) {
    if (epoch.seconds) total += *epoch.seconds * static_cast<double>(epoch.number - timed), timed = epoch.number;
    elapsed.push_back(epoch.seconds ? Figure(total) : std::nullopt);
  }
  return elapsed;
}

Figure TrainingShare(const Run& run) {
  const Figure trained = ElapsedSeconds(run).back();
  if (!run.provenance || !trained || !(*trained > 0)) return std::nullopt;
  double lost = 0;
  for (const Change& change : run.provenance->changes) {
    // An unfinished epoch's training time is not known.
    if (change.epochs_done <= static_cast<double>(run.epochs.back().number)) lost += change.seconds;
  }
  return *trained / (*trained + lost);
}

std::vector<EpochSummary> SummarizeEpochs(const Variant& variant) {
  std::vector<int64_t> numbers;
  std::vector<std::vector<Figure>> elapsed_by_run;
  for (const Run& run : variant.runs) {
    for (const Epoch& epoch : run.epochs) numbers.push_back(epoch.number);
    elapsed_by_run.push_back(ElapsedSeconds(run));
  }
  std::ranges::sort(numbers);
  numbers.erase(std::ranges::unique(numbers).begin(), numbers.end());

  std::vector<EpochSummary> summaries;
  for (const int64_t number : numbers) {
    std::vector<double> loss, accuracy, test_loss, seconds, elapsed;
    for (size_t i = 0; i < variant.runs.size(); ++i) {
      const Epoch* epoch = FindEpoch(variant.runs[i], number);
      if (epoch == nullptr) continue;
      loss.push_back(epoch->loss);
      AddIfAny(accuracy, epoch->accuracy);
      AddIfAny(test_loss, epoch->test_loss);
      AddIfAny(seconds, epoch->seconds);
      AddIfAny(elapsed, elapsed_by_run[i][epoch - variant.runs[i].epochs.data()]);
    }
    summaries.emplace_back(number, EstimateMean(loss), EstimateIfAny(accuracy), MeanIfAny(test_loss),
                           MeanIfAny(seconds), MeanIfAny(elapsed));
  }
  return summaries;
}

Arrival ArrivalAt(const Variant& variant, const std::function<bool(const Epoch&)>& has_arrived) {
  std::vector<double> epochs, seconds;
  for (const Run& run : variant.runs) {
    const auto first = std::ranges::find_if(run.epochs, has_arrived);
    if (first == run.epochs.end()) continue;
    epochs.push_back(static_cast<double>(first->number));
    AddIfAny(seconds, ElapsedSeconds(run)[first - run.epochs.begin()]);
  }
  Arrival arrival = {.seeds = static_cast<int>(epochs.size())};
  if (epochs.size() == variant.runs.size()) arrival.epochs = EstimateMean(epochs);
  if (seconds.size() == variant.runs.size()) arrival.seconds = EstimateMean(seconds);
  return arrival;
}

// The highest of the runs' lowest `cost`s, rounded up to three digits. Runs that diverged have no say.
Figure LeastCostOfAll(std::span<const Variant> variants, const std::function<Figure(const Epoch&)>& cost) {
  double worst = -kInfinity;
  for (const Variant& variant : variants) {
    for (const Run& run : variant.runs) {
      if (!std::isfinite(run.epochs.back().loss)) continue;
      double best = kInfinity;
      for (const Epoch& epoch : run.epochs) best = std::fmin(best, cost(epoch).value_or(kInfinity));
      if (std::isfinite(best)) worst = std::max(worst, best);
    }
  }
  if (!std::isfinite(worst)) return std::nullopt;
  const double scale = std::pow(10, 2 - std::floor(std::log10(std::abs(worst))));
  if (!std::isfinite(scale)) return worst;
  const double nearest = std::round(worst * scale);
  return (nearest / scale >= worst ? nearest : nearest + 1) / scale;
}

}  // namespace

Targets CompleteTargets(Targets given, std::span<const Variant> variants) {
  if (!given.loss) given.loss = LeastCostOfAll(variants, &Epoch::loss);
  if (!given.accuracy) {
    const Figure cost =
        LeastCostOfAll(variants, [](const Epoch& e) { return e.accuracy ? Figure(-*e.accuracy) : std::nullopt; });
    if (cost) given.accuracy = std::abs(*cost);
  }
  return given;
}

const Epoch* FindEpoch(const Run& run, int64_t number) {
  const auto found = std::ranges::lower_bound(run.epochs, number, {}, &Epoch::number);
  return found != run.epochs.end() && found->number == number ? &*found : nullptr;
}

Figure DropRate(const Run& run) {
  const Epoch* first = FindEpoch(run, 1);
  const Epoch* last = FindEpoch(run, kEarlyEpochs);
  return first != nullptr && last != nullptr ? Figure((first->loss - last->loss) / (kEarlyEpochs - 1)) : std::nullopt;
}

Summary Summarize(const Variant& variant, const Targets& targets) {
  Summary summary = {
      .seeds = static_cast<int>(variant.runs.size()),
      .epochs = SummarizeEpochs(variant),
      .drop_rate = OverSeeds(variant, DropRate),
      .seconds_per_epoch = OverSeeds(variant, [](const Run& run) { return MeanOverEpochs(run, &Epoch::seconds); }),
      .samples_per_second = OverSeeds(variant, SamplesPerSecond),
      .wait_share = OverSeeds(variant, [](const Run& run) { return PerSecond(run, &Epoch::wait_seconds); }),
      .startup_seconds = OverSeeds(
          variant, [](const Run& run) { return run.provenance ? run.provenance->startup_seconds : std::nullopt; }),
      .training_share = OverSeeds(variant, TrainingShare),
  };
  for (const Run& run : variant.runs) summary.changes += run.provenance ? std::ssize(run.provenance->changes) : 0;
  if (targets.loss) {
    summary.to_target_loss = ArrivalAt(variant, [&](const Epoch& epoch) { return epoch.loss <= *targets.loss; });
  }
  if (targets.accuracy &&
      std::ranges::any_of(summary.epochs, [](const EpochSummary& e) { return e.accuracy.has_value(); })) {
    summary.to_target_accuracy =
        ArrivalAt(variant, [&](const Epoch& epoch) { return epoch.accuracy >= targets.accuracy; });
  }
  return summary;
}

}  // namespace lockstep::analysis
