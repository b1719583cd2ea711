#include "experiments/analysis/seeds.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "absl/strings/str_cat.h"
#include "base/text.h"
#include "experiments/analysis/statistics.h"

namespace lockstep::analysis {
namespace {

Epoch MeanOf(const std::vector<const Epoch*>& epochs) {
  Epoch mean = {.number = epochs.front()->number};
  std::vector<double> values;
  for (const Epoch* epoch : epochs) values.push_back(epoch->loss);
  mean.loss = EstimateMean(values).mean;
  for (const auto field : {&Epoch::test_loss, &Epoch::accuracy, &Epoch::seconds, &Epoch::wait_seconds,
                           &Epoch::samples_per_second, &Epoch::steps}) {
    values.clear();
    for (const Epoch* epoch : epochs) {
      if (epoch->*field) values.push_back(*(epoch->*field));
    }
    if (!values.empty()) mean.*field = EstimateMean(values).mean;
  }
  return mean;
}

Run MeanOf(const std::vector<const Run*>& reruns) {
  Run mean = *reruns.front();
  if (reruns.size() == 1) return mean;
  std::map<int64_t, std::vector<const Epoch*>> by_number;
  for (const Run* run : reruns) {
    for (const Epoch& epoch : run->epochs) by_number[epoch.number].push_back(&epoch);
    if (mean.provenance && (!run->provenance || run->provenance->weights_sha256 != mean.provenance->weights_sha256)) {
      mean.provenance->weights_sha256.clear();
    }
  }
  for (auto& [name, samples] : mean.figures) {
    for (size_t i = 0; i < samples.size(); ++i) {
      std::vector<double> values;
      for (const Run* run : reruns) {
        const auto own = run->figures.find(name);
        if (own != run->figures.end() && i < own->second.size()) values.push_back(own->second[i].value);
      }
      samples[i].value = EstimateMean(values).mean;
    }
  }
  mean.epochs.clear();
  for (const auto& [number, epochs] : by_number) mean.epochs.push_back(MeanOf(epochs));
  return mean;
}

}  // namespace

bool SameLosses(const Run& a, const Run& b) {
  return std::ranges::equal(a.epochs, b.epochs, [](const Epoch& x, const Epoch& y) {
    return x.number == y.number && x.loss == y.loss && std::isfinite(x.loss);
  });
}

Variant OneRunPerSeed(const Variant& variant, std::vector<std::string>& warnings) {
  const auto unseeded = std::ranges::find_if(variant.runs, [](const Run& run) { return !run.seed; });
  const bool all_seeded = unseeded == variant.runs.end();
  std::vector<std::vector<const Run*>> seeds;
  for (const Run& run : variant.runs) {
    const auto is_rerun = [&](const Run* other) {
      return !all_seeded || other->seed == run.seed || SameLosses(*other, run);
    };
    const auto seed =
        std::ranges::find_if(seeds, [&](const auto& runs) { return std::ranges::any_of(runs, is_rerun); });
    (seed == seeds.end() ? seeds.emplace_back() : *seed).push_back(&run);
  }

  Variant merged = {variant.name};
  for (const std::vector<const Run*>& reruns : seeds) merged.runs.push_back(MeanOf(reruns));
  if (!all_seeded) merged.runs.front().seed.reset();
  if (seeds.size() < variant.runs.size()) {
    warnings.push_back(absl::StrCat(
        "The ", variant.runs.size(), " runs of ", variant.name, " count as ", Counted(std::ssize(seeds), "seed"), ": ",
        all_seeded
            ? "runs with the same seed or the same losses are averaged."
            : unseeded->source + " names no seed, so they may be ranks or reruns. Give each log a seed column, or "
                                 "a name such as run-seed1.csv."));
  }
  return merged;
}

}  // namespace lockstep::analysis
