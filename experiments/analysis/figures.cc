#include "experiments/analysis/figures.h"

#include <algorithm>
#include <set>

#include "absl/strings/ascii.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "base/status.h"
#include "experiments/analysis/summary.h"

namespace lockstep::analysis {

std::vector<Sample> SamplesOf(const Run& run, const std::string& figure) {
  if (const auto logged = run.figures.find(figure); logged != run.figures.end()) return logged->second;
  std::vector<Sample> samples;
  double steps = 0;
  for (const Epoch& epoch : run.epochs) {
    steps += epoch.steps.value_or(0);
    const std::optional<double> value = figure == kLoss             ? epoch.loss
                                        : figure == "test_loss"     ? epoch.test_loss
                                        : figure == "test_accuracy" ? epoch.accuracy
                                                                    : std::nullopt;
    if (value) samples.push_back({static_cast<int64_t>(steps), static_cast<double>(epoch.number), *value});
  }
  return samples;
}

absl::Status CheckAllHave(std::span<const Variant> variants, const std::string& figure) {
  for (const Variant& variant : variants) {
    for (const Run& run : variant.runs) {
      if (!SamplesOf(run, figure).empty()) continue;
      std::set<std::string> names;
      for (const auto& [name, samples] : run.figures) names.insert(name);
      for (const char* name : {kLoss, "test_loss", "test_accuracy"}) {
        if (!SamplesOf(run, name).empty()) names.insert(name);
      }
      return Invalid("--metric names '", figure, "', which ", run.source, " has not logged.\nIt has ",
                     absl::StrJoin(names, ", "), ".");
    }
  }
  return absl::OkStatus();
}

std::optional<bool> IsHigherBetter(const std::string& figure) {
  const std::set<std::string> words = absl::StrSplit(absl::AsciiStrToLower(figure), absl::ByAnyChar("_-/. @"));
  const auto has_one_of = [&](std::initializer_list<const char*> known) {
    return std::ranges::any_of(known, [&](const char* word) { return words.contains(word); });
  };
  const bool lower = has_one_of({"loss", "error", "perplexity", "ppl", "nll", "mse", "rmse", "mae", "wer", "cer"});
  const bool higher = has_one_of({"accuracy", "acc", "f1", "auc", "auroc", "precision", "recall", "bleu", "iou"});
  return lower == higher ? std::nullopt : std::optional(higher);
}

bool AreComparedByStep(std::span<const Variant> variants) {
  const std::optional<Provenance>& first = variants.front().runs.front().provenance;
  return std::ranges::all_of(variants, [&](const Variant& variant) {
    return std::ranges::all_of(variant.runs, [&](const Run& run) {
      const auto losses = run.figures.find(kLoss);
      const bool has_every_step =
          losses != run.figures.end() && losses->second.back().step == std::ssize(losses->second);
      return has_every_step && run.epochs.back().number < kEarlyEpochs && losses->second.size() >= kEarlyEpochs &&
             run.provenance->global_batch == first->global_batch;
    });
  });
}

double MeanOf(std::span<const Sample> samples) {
  double sum = 0;
  for (const Sample& sample : samples) sum += sample.value;
  return sum / static_cast<double>(samples.size());
}

double MeanOfLastTenth(std::span<const Sample> samples) {
  return MeanOf(samples.last(std::max<size_t>(1, samples.size() / 10)));
}

std::vector<CurvePoint> CurveOf(const Variant& variant, const std::string& figure) {
  constexpr size_t kMostPoints = 100;
  std::vector<std::vector<Sample>> by_seed;
  for (const Run& run : variant.runs) by_seed.push_back(SamplesOf(run, figure));
  const std::vector<Sample>& longest = *std::ranges::max_element(by_seed, {}, &std::vector<Sample>::size);
  const size_t stride = (longest.size() + kMostPoints - 1) / kMostPoints;
  std::vector<CurvePoint> curve;
  for (size_t first = 0; first < longest.size(); first += stride) {
    const size_t count = std::min(stride, longest.size() - first);
    std::vector<double> means;
    for (const std::vector<Sample>& samples : by_seed) {
      if (samples.size() >= first + count) means.push_back(MeanOf(std::span(samples).subspan(first, count)));
    }
    const Sample& last = longest[first + count - 1];
    curve.push_back({last.step, last.epochs_done, EstimateMean(means)});
  }
  return curve;
}

}  // namespace lockstep::analysis
