#include "trainers/record/record.h"

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

#include "absl/functional/function_ref.h"
#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/str_split.h"
#include "base/files.h"
#include "base/status.h"
#include "base/text.h"

namespace lockstep::trainers {
namespace {

namespace fs = std::filesystem;
using Json = nlohmann::ordered_json;

void ForEachField(auto& summary, auto visit) {
  visit("status", summary.status);
  visit("error", summary.error);
  visit("weights_sha256", summary.weights_sha256);
  visit("data_digest", summary.data_digest);
  visit("replayable", summary.replayable);
  visit("portable", summary.portable);
  visit("unreproduced", summary.unreproduced);
  visit("disclaimer", summary.disclaimer);
  visit("tied_strategy", summary.tied_strategy);
  visit("startup_seconds", summary.startup_seconds);
  visit("environment", summary.environment);
  visit("plugin", summary.plugin);
  visit("interface", summary.interface);
  visit("hosts", summary.hosts);
  visit("devices", summary.devices);
  visit("variables", summary.variables);
  visit("automatic", summary.automatic);
  visit("overridden", summary.overridden);
  visit("launch", summary.launch);
  visit("run_id", summary.run_id);
  visit("model_sha256", summary.model_sha256);
  visit("init_sha256", summary.init_sha256);
  visit("class_names", summary.class_names);
  visit("channel_means", summary.channel_means);
  visit("channel_deviations", summary.channel_deviations);
  visit("rendezvous", summary.rendezvous);
  visit("program", summary.program);
  visit("settings", summary.settings);
  visit("next_step", summary.next_step);
  visit("description", summary.description);
}

void ForEachFieldOfChange(auto& change, auto visit) {
  visit("step", change.step);
  visit("event", change.event);
  visit("who", change.who);
  visit("why", change.why);
  visit("processes", change.processes);
  visit("seconds", change.seconds);
  visit("time", change.time);
}

absl::Status ForEachLine(const fs::path& path, absl::FunctionRef<void(const Json&)> take) {
  if (std::error_code error; !fs::exists(path, error) && !error) return absl::OkStatus();
  ASSIGN_OR_RETURN(const std::string text, ReadFile(path));
  int64_t number = 0;
  for (const std::string_view line : absl::StrSplit(text, '\n')) {
    ++number;
    if (absl::StripAsciiWhitespace(line).empty()) continue;
    try {
      take(Json::parse(line));
    } catch (const Json::exception& error) {
      const bool cut_short = line.data() + line.size() == text.data() + text.size();
      if (!cut_short) return Invalid(path.string(), ":", number, " is damaged: ", error.what());
    }
  }
  return absl::OkStatus();
}

// JSON has no NaN or infinity, so they are written as null.
double Number(const Json& value) { return value.is_null() ? NAN : value.get<double>(); }

EpochRecord ToEpoch(const Json& json) {
  EpochRecord epoch{.epoch = json.at("epoch"),
                    .steps = json.at("steps"),
                    .loss = Number(json.at("loss")),
                    .seconds = json.at("seconds"),
                    .wait_seconds = json.value("wait_seconds", 0.0),
                    .samples_per_second = json.at("samples_per_second"),
                    .lr = json.value("lr", 0.0)};
  if (json.contains("test_loss")) epoch.test_loss = Number(json["test_loss"]);
  if (json.contains("test_accuracy")) epoch.test_accuracy = Number(json["test_accuracy"]);
  return epoch;
}

}  // namespace

std::string LossOfPass(int pass) { return absl::StrCat("pass_", pass + 1, "_loss"); }

std::map<std::string, std::string> ConditionsOf(const Summary& earlier, const Summary& now) {
  std::map<std::string, std::string> conditions = earlier.environment;
  if (earlier.portable && now.portable)
    std::erase_if(conditions, [](const auto& one) { return one.first != "lockstep"; });
  return conditions;
}

Role RoleIn(const Summary& summary, const Setting& setting) {
  return setting.key == "threads" && !summary.portable ? Role::kMathematics : setting.role;
}

std::string WhyNoPromise(const Summary& summary) {
  if (!summary.disclaimer.empty()) return summary.disclaimer;
  return "It had the native reduction, GPU kernels that don't repeat, unlike devices, or a resume on another build or "
         "device.";
}

bool IsRunFolder(const fs::path& folder) {
  std::error_code ignored;
  return fs::exists(folder / kSummaryFile, ignored);
}

fs::path RunFolderAt(const fs::path& folder) {
  return !IsRunFolder(folder) && IsRunFolder(folder / "lockstep") ? folder / "lockstep" : folder;
}

absl::StatusOr<Summary> ReadSummary(const fs::path& folder) {
  if (!IsRunFolder(folder)) {
    std::error_code ignored;
    return absl::NotFoundError(absl::StrCat(
        folder.string(),
        " is not a run folder: ", fs::exists(folder, ignored) ? "it has no summary.json." : "it does not exist."));
  }
  ASSIGN_OR_RETURN(const std::string text, ReadFile(folder / kSummaryFile));
  return ParseSummary(text, folder / kSummaryFile);
}

absl::StatusOr<std::vector<EpochRecord>> ReadEpochs(const fs::path& folder) {
  std::vector<EpochRecord> epochs;
  RETURN_IF_ERROR(ForEachLine(folder / kMetricsFile, [&](const Json& line) { epochs.push_back(ToEpoch(line)); }));
  return epochs;
}

absl::StatusOr<std::vector<ChangeRecord>> ReadChanges(const fs::path& folder) {
  std::vector<ChangeRecord> changes;
  RETURN_IF_ERROR(ForEachLine(folder / kChangesFile, [&](const Json& line) {
    ChangeRecord change;
    ForEachFieldOfChange(change, [&line](const char* key, auto& field) { line.at(key).get_to(field); });
    changes.push_back(std::move(change));
  }));
  return changes;
}

absl::StatusOr<std::map<int64_t, double>> ReadLossesByStep(const fs::path& folder) {
  std::map<int64_t, double> losses;
  RETURN_IF_ERROR(ForEachLine(folder / kStepsFile, [&](const Json& line) {
    losses.emplace_hint(losses.end(), line.at("step").get<int64_t>(), Number(line.at("loss")));
  }));
  return losses;
}

absl::StatusOr<std::vector<double>> ReadStepLosses(const fs::path& folder) {
  ASSIGN_OR_RETURN(const auto by_step, ReadLossesByStep(folder));
  std::vector<double> losses;
  for (const auto& [step, loss] : by_step) losses.push_back(loss);
  return losses;
}

absl::StatusOr<std::map<std::string, std::map<int64_t, double>>> ReadFigures(const fs::path& folder) {
  std::map<std::string, std::map<int64_t, double>> figures;
  const auto take = [&figures](int64_t step, const Json& values) {
    for (const auto& [name, value] : values.items()) {
      if (name != "step") figures[name][step] = Number(value);
    }
  };
  for (const char* log : {kStepsFile, kFiguresFile})
    RETURN_IF_ERROR(ForEachLine(folder / log, [&](const Json& line) { take(line.at("step"), line); }));
  if (!figures.contains("loss")) return figures;
  const int64_t last_step = figures["loss"].rbegin()->first;
  for (auto& [name, values] : figures) values.erase(values.upper_bound(last_step), values.end());
  ASSIGN_OR_RETURN(const Summary summary, ReadSummary(folder));
  for (const auto& [name, value] : summary.figures) figures[name][last_step] = value;
  return figures;
}

absl::StatusOr<Summary> ParseSummary(std::string_view text, const std::string& source) {
  try {
    const Json json = Json::parse(text);
    if (const int version = json.at("format_version"); version > kRunFormatVersion) {
      return Invalid(source, " has format version ", version, ", and this Lockstep reads up to ", kRunFormatVersion,
                     ".\nUse the newer Lockstep that wrote it.");
    }
    Summary summary;
    ForEachField(summary, [&json](const char* key, auto& field) {
      if (json.contains(key)) json[key].get_to(field);
    });
    if (json.contains("figures")) {
      for (const auto& [name, value] : json["figures"].items()) summary.figures[name] = Number(value);
    }
    return summary;
  } catch (const Json::exception& error) {
    return Invalid(source, " is damaged: ", error.what());
  }
}

std::string StorableName(const std::string& name) {
  const Json json = name;
  const auto dump = [&json](Json::error_handler_t on_error) { return json.dump(-1, ' ', false, on_error); };
  return dump(Json::error_handler_t::ignore) == dump(Json::error_handler_t::replace) ? name : absl::CEscape(name);
}

std::string SummaryJson(const Summary& summary) {
  Json json = {{"format_version", kRunFormatVersion}};
  ForEachField(summary, [&json](const char* key, const auto& field) { json[key] = field; });
  if (!summary.figures.empty()) json["figures"] = summary.figures;
  return json.dump(2, ' ', false, Json::error_handler_t::replace) + "\n";
}

std::string EpochLine(const EpochRecord& epoch) {
  Json json = {{"epoch", epoch.epoch},
               {"steps", epoch.steps},
               {"loss", epoch.loss},
               {"seconds", epoch.seconds},
               {"wait_seconds", epoch.wait_seconds},
               {"samples_per_second", epoch.samples_per_second},
               {"lr", epoch.lr}};
  if (epoch.test_loss) json["test_loss"] = *epoch.test_loss;
  if (epoch.test_accuracy) json["test_accuracy"] = *epoch.test_accuracy;
  for (const auto& [name, value] : epoch.figures) json[name] = value;
  return json.dump() + "\n";
}

std::string ChangeLine(const ChangeRecord& change) {
  Json json;
  ForEachFieldOfChange(change, [&json](const char* key, const auto& field) { json[key] = field; });
  return json.dump(-1, ' ', false, Json::error_handler_t::replace) + "\n";
}

std::string StepLine(int64_t number, const StepRecord& step) {
  std::string line =
      absl::StrCat("{\"step\":", number, ",\"loss\":", std::isfinite(step.loss) ? ExactText(step.loss) : "null");
  for (const auto& [name, value] : step.figures)
    absl::StrAppend(&line, ",", Json(name).dump(), ":", Json(value).dump());
  return line + "}\n";
}

absl::Status CheckFigure(const std::string& name, double value) {
  static const Json own_keys = Json::parse(EpochLine({}));
  if (name.empty() || StorableName(name) != name || std::ranges::any_of(name, absl::ascii_iscntrl))
    return Invalid("a figure needs a name in printable UTF-8, not '", absl::CEscape(name), "'.");
  if (name == "step" || own_keys.contains(name))
    return Invalid("the run logs '", name, "' itself.\nGive your figure another name.");
  if (name == "test_accuracy" && (value < 0 || value > 1))
    return Invalid("test_accuracy is a share from 0 to 1, not ", value, ".");
  return absl::OkStatus();
}

}  // namespace lockstep::trainers
