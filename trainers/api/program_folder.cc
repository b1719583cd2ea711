#include "trainers/api/program_folder.h"

#include <cmath>

#include "absl/functional/function_ref.h"
#include "absl/strings/str_join.h"
#include "base/status.h"
#include "base/text.h"
#include "trainers/settings/settings.h"

namespace lockstep::trainers {
namespace {

using Texts = std::map<std::string, std::string>;

// A line for each of the first few keys that `counts` and whose texts differ.
std::string Changes(const Texts& earlier, const Texts& now, absl::FunctionRef<bool(const std::string&)> counts) {
  constexpr int kMostLines = 12;
  std::map<std::string, std::pair<std::string, std::string>> values;
  for (const auto& [key, text] : earlier) values[key] = {text, "unset"};
  for (const auto& [key, text] : now) values.try_emplace(key, "unset", "").first->second.second = text;
  std::string lines;
  int changed = 0;
  for (const auto& [key, pair] : values) {
    if (pair.first != pair.second && counts(key) && ++changed <= kMostLines)
      absl::StrAppend(&lines, "\n  ", key, " was ", pair.first, " and is now ", pair.second);
  }
  return changed > kMostLines ? absl::StrCat(lines, "\n  and ", changed - kMostLines, " more") : lines;
}

absl::Status CheckSameExperiment(const std::filesystem::path& out, const Summary& earlier, const Summary& now,
                                 std::string_view advice) {
  if (earlier.program.empty()) return Invalid(out.string(), " holds a run of `lockstep train`.", advice);
  const std::string tensors = Changes(earlier.description, now.description, [&](const std::string& key) {
    return !earlier.description.empty() && key.starts_with(kDescribedTensor);
  });
  const std::string settings = Changes(earlier.settings, now.settings, [&](const std::string& key) {
    const Setting* setting = SettingOfAnyRun(key);
    return key == "module" ? tensors.empty() : setting == nullptr || RoleIn(earlier, *setting) == Role::kMathematics;
  });
  if (tensors.empty() && settings.empty()) return absl::OkStatus();
  return Invalid(out.string(), " holds a run with other settings:", tensors, settings, advice);
}

std::string MaxSteps(const Summary& run) {
  return run.settings.contains("max_steps") ? run.settings.at("max_steps") : "0";
}

bool HasSameLength(const Summary& earlier, const Summary& now) {
  return Changes(earlier.settings, now.settings, [](const std::string& key) { return key == "epochs"; }).empty() &&
         MaxSteps(earlier) == MaxSteps(now);
}

// What shows without a step that this is not the earlier program. It goes by the summaries as they were made.
std::string PlainDifferences(const Summary& earlier, const Summary& now) {
  // Another release may describe the same layer in other words, and round the data differently.
  if (earlier.description.empty() || earlier.environment != now.environment) return "";
  const bool same_length = HasSameLength(earlier, now);
  std::vector<std::string> found;
  const std::string parts = Changes(earlier.description, now.description, [&](const std::string& key) {
    return same_length || !key.starts_with(kDescribedSchedule);
  });
  if (!parts.empty()) found.push_back("These have changed:" + parts);
  if (!earlier.data_digest.empty() && !now.data_digest.empty() && earlier.data_digest != now.data_digest)
    found.emplace_back("The data set gives other samples.");
  // A notebook's module may still hold the final weights.
  if (earlier.repeats() && earlier.status == "finished" && now.init_sha256 != earlier.init_sha256 &&
      now.init_sha256 != earlier.weights_sha256) {
    found.emplace_back("The first weights are others.");
  }
  return absl::StrJoin(found, "\n");
}

void FindEvidence(const std::filesystem::path& out, const Summary& earlier, bool same_length, Origin& run) {
  constexpr int kMostSteps = 3;
  const int64_t start = run.checkpoint->progress.steps_done;
  Evidence& evidence = run.evidence;
  evidence.same_length = same_length;
  if (same_length) evidence.weights_sha256 = earlier.weights_sha256;
  // A damaged log is no reason not to go on.
  std::map<int64_t, double> logged = ReadLossesByStep(out).value_or(std::map<int64_t, double>());
  std::erase_if(logged, [](const auto& step) { return !std::isfinite(step.second); });
  for (int64_t step = start + 1; step <= start + (same_length ? kMostSteps : 1) && logged.contains(step); ++step)
    evidence.losses[step] = logged[step];
  if (Figures next = earlier.next_step; next["step"] == start + 1) {
    evidence.first_pass_loss = next["loss"];
    if (same_length) evidence.learning_rate = next["lr"];
  }
  if (!evidence.losses.empty() || evidence.first_pass_loss || !logged.contains(start)) return;
  absl::StatusOr<Checkpoint> before = ReadCheckpointFile(out, out / kBeforeLastStepFile);
  if (before.ok() && before->run_id == earlier.run_id && before->progress.steps_done == start - 1) {
    run.before_last_step = *std::move(before);
    evidence.last_loss = logged[start];
  }
}

}  // namespace

absl::Status FindProgramsOrigin(const std::filesystem::path& out, const std::optional<Progress>& restored, Origin& run,
                                Summary& summary) {
  const bool starts_afresh = restored && restored->steps_done == 0;
  ASSIGN_OR_RETURN(
      run, Origin::Find(!out.empty() && IsRunFolder(out) && !starts_afresh ? std::optional(out) : std::nullopt));
  if (run.replay && restored && !starts_afresh)
    return Invalid("the program goes on from step ", restored->steps_done,
                   ".\nGive a command that starts at the first.");
  if (!run.replay && starts_afresh && IsRunFolder(out)) RETURN_IF_ERROR(RunFolder::SetAside(out));
  if (run.earlier) {
    RETURN_IF_ERROR(CheckSameExperiment(run.path(), *run.earlier, summary,
                                        run.replay ? "\nGive the command that made it."
                                                   : "\nTo start another run, give the option `out` another folder."));
    if (!restored) RETURN_IF_ERROR(run.ReadCheckpoint());
  }
  if (run.folder && restored) {
    run.checkpoint = Checkpoint{*restored};
    summary.init_sha256 = run.earlier->init_sha256;  // The framework has loaded later weights.
  }
  if (run.folder && run.earlier->status == "finished" && !run.checkpoint) {
    return Invalid(out.string(),
                   " is finished, and has no checkpoint to go on from.\nGive the option `out` another folder.");
  }
  if (!run.folder || !run.checkpoint) return run.CarryInto(summary), absl::OkStatus();
  const Summary& earlier = *run.earlier;
  const std::string differences = PlainDifferences(earlier, summary);
  if (!differences.empty()) RETURN_IF_ERROR(RefuseOtherProgram(out, differences));
  summary.init_sha256 = earlier.init_sha256;
  run.CarryInto(summary);
  if (!differences.empty()) {
    summary.replayable = false;
    summary.tied_strategy.clear();
    summary.disclaimer = "It went on with another program or other data. " + differences;
    PrintWarning(absl::StrCat("this run does not promise the same bits.\n", summary.disclaimer));
  }
  if (summary.repeats()) FindEvidence(out, earlier, HasSameLength(earlier, summary), run);
  return absl::OkStatus();
}

}  // namespace lockstep::trainers
