#include "experiments/run/diff.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "base/status.h"
#include "base/text.h"
#include "experiments/run/inputs.h"
#include "experiments/run/run_record.h"
#include "models/io/weights.h"
#include "trainers/settings/settings.h"

namespace lockstep::experiments {
namespace {

std::string Section(std::string_view heading, std::string_view lines) {
  return lines.empty() ? "" : absl::StrCat(heading, ":\n", lines);
}

std::string SettingLines(const RunRecord& a, const RunRecord& b) {
  std::string lines;
  const bool ordered = a.config.reduction == "ordered" && b.config.reduction == "ordered";
  const std::vector<RecordedSetting> others = SettingsOf(b);
  for (const auto& [key, text, role] : SettingsOf(a)) {
    const auto other = std::ranges::find(others, key, &RecordedSetting::key);
    if (other == others.end() || other->text == text) continue;
    absl::StrAppend(&lines, "  ", key, ": ", text, " and ", other->text,
                    ordered && role == Role::kPlacement ? " (should not change the bits)" : "", "\n");
  }
  return lines;
}

std::string EnvironmentLines(const Summary& a, const Summary& b) {
  std::map<std::string, std::pair<std::string, std::string>> facts = {{"data digest", {a.data_digest, b.data_digest}},
                                                                      {"plugin", {a.plugin, b.plugin}},
                                                                      {"program", {a.program, b.program}}};
  if (!a.program.empty() && !b.program.empty()) facts["sha256 of the first weights"] = {a.init_sha256, b.init_sha256};
  if (!a.class_names.empty() && !b.class_names.empty()) {  // Else one of them recorded none of these.
    facts["sha256 of the model's file"] = {a.model_sha256, b.model_sha256};
    facts["sha256 of init"] = {a.init_sha256, b.init_sha256};
    facts["channel means"] = {absl::StrJoin(a.channel_means, ", "), absl::StrJoin(b.channel_means, ", ")};
  }
  for (const auto group : {&Summary::environment, &Summary::variables}) {
    for (const auto& [key, value] : a.*group) facts[key].first = value;
    for (const auto& [key, value] : b.*group) facts[key].second = value;
  }
  std::string lines;
  const auto shown = [](const std::string& value) { return value.empty() ? "unset" : value; };
  for (const auto& [key, values] : facts) {
    if (values.first != values.second)
      absl::StrAppend(&lines, "  ", key, ": ", shown(values.first), " and ", shown(values.second), "\n");
  }
  return lines;
}

absl::StatusOr<std::string> TensorLines(const RunRecord& a, const RunRecord& b) {
  ASSIGN_OR_RETURN(const std::vector<models::NamedTensor> first,
                   models::ReadWeights(a.folder / trainers::kWeightsFile));
  ASSIGN_OR_RETURN(const std::vector<models::NamedTensor> second,
                   models::ReadWeights(b.folder / trainers::kWeightsFile));
  std::map<std::string, std::pair<at::Tensor, at::Tensor>> pairs;
  for (const auto& [name, tensor] : first) pairs[name].first = tensor;
  for (const auto& [name, tensor] : second) pairs[name].second = tensor;
  std::multimap<double, std::string, std::greater<>> apart;
  for (const auto& [name, pair] : pairs) {
    const auto& [x, y] = pair;
    if (!x.defined() || !y.defined() || x.sizes() != y.sizes()) {
      apart.emplace(
          INFINITY,
          absl::StrCat("  ", name, x.defined() && y.defined() ? ": of another shape\n" : ": in one run only\n"));
    } else if (models::BytesOf(x) != models::BytesOf(y)) {
      const double distance =
          x.to(at::kDouble).sub(y.to(at::kDouble)).abs_().nan_to_num_(INFINITY).max().item<double>();
      apart.emplace(distance, absl::StrFormat("  %s: up to %.3g apart, in %d of %d values\n", name, distance,
                                              x.ne(y).sum().item<int64_t>(), x.numel()));
    }
  }
  std::string text = absl::StrCat(apart.size(), " of ", pairs.size(), " tensors differ",
                                  apart.empty() ? ", but the files do.\n" : ". Furthest apart:\n");
  for (int shown = 0; const auto& [distance, line] : apart) {
    if (shown++ < 5) text += line;
  }
  return text;
}

// How far a run got, whatever its log of steps has lost.
int64_t StepsOf(const RunRecord& run, const std::map<int64_t, double>& losses) {
  const int64_t logged = losses.empty() ? 0 : losses.rbegin()->first;
  if (run.summary.status != "finished" || run.epochs.empty()) return logged;
  if (run.summary.program.empty() && run.config.max_steps == 0) return run.config.epochs * run.epochs[0].steps;
  // The last epoch may have been cut short, and those of a program may differ in length.
  int64_t steps = (run.epochs.back().epoch - std::ssize(run.epochs)) * run.epochs[0].steps;
  for (const EpochRecord& epoch : run.epochs) steps += epoch.steps;
  return steps;
}

}  // namespace

absl::StatusOr<RunDiff> DiffRuns(const std::filesystem::path& a, const std::filesystem::path& b) {
  ASSIGN_OR_RETURN(const RunRecord first, ReadRun(a));
  ASSIGN_OR_RETURN(const RunRecord second, ReadRun(b));
  ASSIGN_OR_RETURN(const auto x, trainers::ReadLossesByStep(a));
  ASSIGN_OR_RETURN(const auto y, trainers::ReadLossesByStep(b));
  const int64_t x_steps = StepsOf(first, x), y_steps = StepsOf(second, y);
  int64_t equal_steps = 0;
  std::optional<int64_t> parted;
  for (const auto& [step, loss] : x) {
    const auto other = y.find(step);
    if (other == y.end()) continue;
    if (other->second != loss) {
      parted = step;
      break;
    }
    ++equal_steps;
  }
  const int64_t unlogged = (parted ? *parted - 1 : std::min(x_steps, y_steps)) - equal_steps;
  const std::string gap =
      unlogged > 0 ? absl::StrCat("Not compared, as a log lacks them: ", Counted(unlogged, "step"), ".\n") : "";

  std::string tensors = "The final weights are the same.\n";
  if (const RunRecord& run = first.summary.status != "finished" ? first : second; run.summary.status != "finished") {
    tensors = absl::StrCat(run.folder.string(), " has no final weights: its status is ", run.summary.status, ".\n");
    if (!parted)
      return Invalid(tensors, "The first ", Counted(equal_steps, "step"), " have the same losses. Finish it ",
                     run.summary.program.empty() ? "with --resume." : "by starting its program again.");
  } else {
    for (const RunRecord* finished : {&first, &second}) RETURN_IF_ERROR(CheckFinalWeights(*finished));
    const std::string& sha256 = first.summary.weights_sha256;
    if (sha256 != second.summary.weights_sha256) {
      ASSIGN_OR_RETURN(tensors, TensorLines(first, second));
    } else if (!parted && x_steps == y_steps) {
      return RunDiff{true,
                     absl::StrCat("same bits: ", Counted(equal_steps, "step"), ", weights sha256 ", sha256, "\n", gap)};
    }
  }
  const std::string steps =
      parted ? absl::StrCat("The first step whose loss differs is step ", *parted, ": ", ExactText(x.at(*parted)),
                            " and ", ExactText(y.at(*parted)), ".\n", gap)
             : absl::StrCat("The losses agree as far as both go, for ", x_steps, " and ", y_steps, " steps.\n", gap);
  return RunDiff{
      false, absl::StrCat(a.string(), " and ", b.string(), " differ.\n",
                          Section("Settings that differ", SettingLines(first, second)),
                          Section("Environment that differs", EnvironmentLines(first.summary, second.summary)), steps,
                          tensors)};
}

}  // namespace lockstep::experiments
