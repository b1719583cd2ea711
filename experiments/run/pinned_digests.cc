#include "experiments/run/pinned_digests.h"

#include <algorithm>
#include <cstdio>
#include <nlohmann/json.hpp>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "base/files.h"
#include "base/status.h"
#include "base/text.h"
#include "experiments/config/config_file.h"
#include "trainers/settings/settings.h"

namespace lockstep::experiments {
namespace {

namespace fs = std::filesystem;
using Json = nlohmann::ordered_json;
using Pin = PinnedDigests::Pin;

constexpr int64_t kFirstSteps = 3;
constexpr int kFormatVersion = 1;

std::map<std::string, std::string> MathematicsOf(const Config& config) {
  std::map<std::string, std::string> settings;
  for (const Setting* setting : Differences({}, config)) {
    if (setting->role == Role::kMathematics || (setting->role == Role::kLength && config.schedule == "cosine"))
      settings[setting->key] = fs::path(setting->Text(config)).filename();
  }
  return settings;
}

// Such as "lr is 0.1, not 0.01".
std::vector<std::string> Changes(const Pin& pin, const Pin& own) {
  std::vector<std::string> changes;
  for (const Setting& setting : Settings()) {
    const auto in = [&](const Pin& one) {
      return one.settings.contains(setting.key) ? one.settings.at(setting.key) : setting.Text({});
    };
    if (in(pin) != in(own)) changes.push_back(absl::StrCat(setting.key, " is ", in(own), ", not ", in(pin)));
  }
  if (changes.empty() && pin.inputs != own.inputs) changes.emplace_back("the data or the first weights are others");
  return changes;
}

absl::StatusOr<std::vector<Pin>> ReadPins(const fs::path& file) {
  ASSIGN_OR_RETURN(const std::string text, ReadTomlText(file));
  try {
    std::vector<Pin> pins;
    const nlohmann::json all = nlohmann::json::parse(text);
    if (all.at("format_version") != kFormatVersion)
      return Invalid(file.string(), " is of a newer Lockstep.\nRun the experiment with that one.");
    for (const nlohmann::json& one : all.at("pins")) {
      Pin& pin = pins.emplace_back(Pin{one.at("settings"), one.at("inputs")});
      for (const auto& at : one.at("digests")) pin.digests[at.at("step")] = at.at("weights_sha256");
    }
    return pins;
  } catch (const nlohmann::json::exception& error) {
    return Invalid(file.string(), " is damaged: ", error.what(), "\nRestore it, or delete it and run with --pin.");
  }
}

std::string StepsText(const std::map<int64_t, std::string>& digests) {
  const auto step = [](std::string* text, const auto& one) { absl::StrAppend(text, one.first); };
  return absl::StrCat(digests.size() == 1 ? "step " : "steps ", absl::StrJoin(digests, ", ", step));
}

}  // namespace

absl::StatusOr<PinnedDigests> PinnedDigests::For(const Request& request, const Config& config, const Summary& summary) {
  PinnedDigests digests;
  if (request.file.empty()) return digests;
  std::error_code ignored;
  // Under `bazel run` the experiment is a link to the source.
  digests.file_ = fs::canonical(FindExperiment(request.file), ignored).replace_extension(".digests.json");
  digests.writes_ = request.pin;
  digests.own_ = {MathematicsOf(config), summary.data_digest + summary.init_sha256};
  if (fs::exists(digests.file_, ignored)) {
    ASSIGN_OR_RETURN(digests.pins_, ReadPins(digests.file_));
  }
  return digests;
}

absl::Status PinnedDigests::Begin(const Summary& summary, const std::string& why_unportable) {
  std::string why = !why_unportable.empty() ? why_unportable
                    : !summary.replayable   ? "the run's bits depend on its placement or on an earlier build"
                                            : "";
  if (writes_)
    return why.empty() ? absl::OkStatus() : Invalid("no other machine could reproduce this run, as ", why, ".");
  if (pins_.empty()) return absl::OkStatus();
  const Pin& nearest = *std::ranges::min_element(pins_, {}, [&](const Pin& pin) { return Changes(pin, own_).size(); });
  if (why.empty()) why = absl::StrJoin(Changes(nearest, own_), ", and ");
  if (why.empty()) {
    expected_ = nearest.digests;
    first_difference_ = summary.unreproduced;
  } else {
    absl::PrintF("the pinned digests don't apply, as %s\n", why);
  }
  return absl::OkStatus();
}

bool PinnedDigests::Wants(int64_t step, int64_t steps_per_epoch) const {
  return writes_ ? step == kFirstSteps || step % steps_per_epoch == 0 : expected_.contains(step);
}

std::string PinnedDigests::Add(int64_t step, const std::string& digest) {
  own_.digests[step] = digest;
  if (writes_ || digest == expected_.at(step) || !first_difference_.empty()) return "";
  first_difference_ = absl::StrCat("the run does not reproduce its pinned digests: after step ", step,
                                   " the weights have sha256 ", digest, ", not ", expected_.at(step), ".");
  PrintWarning(first_difference_);
  return first_difference_;
}

absl::Status PinnedDigests::Write() {
  auto pin = std::ranges::find_if(pins_, [&](const Pin& one) { return Changes(one, own_).empty(); });
  if (pin == pins_.end()) pin = pins_.insert(pin, own_);
  // Later digests stay only if this run has confirmed the earlier ones.
  const auto contradicts = [&](const auto& one) {
    return pin->digests.contains(one.first) && pin->digests.at(one.first) != one.second;
  };
  if (std::ranges::any_of(own_.digests, contradicts)) pin->digests.clear();
  pin->digests.insert(own_.digests.begin(), own_.digests.end());
  Json all = {{"format_version", kFormatVersion}};
  for (const auto& [settings, inputs, digests] : pins_) {
    Json& one = all["pins"].emplace_back(Json{{"settings", settings}, {"inputs", inputs}});
    for (const auto& [step, digest] : digests) one["digests"].push_back({{"step", step}, {"weights_sha256", digest}});
  }
  RETURN_IF_ERROR(WriteFileAtomically(file_, all.dump(2, ' ', false, Json::error_handler_t::replace) + "\n"));
  absl::PrintF("pinned the digests of %s in %s\n", StepsText(own_.digests), file_.string());
  return absl::OkStatus();
}

absl::Status PinnedDigests::Conclude() {
  if (writes_)
    return own_.digests.empty() ? Invalid("the run has taken no step whose digest could be pinned.") : Write();
  if (!first_difference_.empty()) {
    return Invalid(first_difference_,
                   "\nThis machine computes wrongly, or the code has changed. In that case, run again with --pin.");
  }
  if (!own_.digests.empty()) {
    absl::PrintF("reproduces the pinned digests of %s\n", StepsText(own_.digests));
  } else if (!expected_.empty()) {
    absl::PrintF("the pinned digests don't apply, as they are of %s\n", StepsText(expected_));
  }
  return absl::OkStatus();
}

}  // namespace lockstep::experiments
