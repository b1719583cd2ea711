#include "experiments/study/folder.h"

#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"
#include "base/files.h"
#include "base/status.h"
#include "base/text.h"
#include "experiments/analysis/run_folder.h"
#include "experiments/config/config_file.h"
#include "experiments/run/run_record.h"
#include "nlohmann/json.hpp"
#include "trainers/settings/settings.h"

namespace lockstep::study {
namespace {

namespace fs = std::filesystem;
using Json = nlohmann::json;

constexpr char kIndexFile[] = "study.json";
constexpr int kFormatVersion = 1;

std::string CommandLine(const std::vector<std::string>& arguments) {
  return absl::StrJoin(arguments, " ", [](std::string* line, const std::string& word) { *line += ShellQuoted(word); });
}

std::string SettingsText(const PlannedRun& run) {
  if (run.program.command.empty()) return ToToml(run.config);
  const Json command = run.program.Arguments(absl::StrCat(run.config.seed), "{out}");
  return absl::StrCat("command = ", command.dump(-1, ' ', false, Json::error_handler_t::replace), "\n");
}

absl::StatusOr<experiments::RunRecord> FinishedRun(const fs::path& out) {
  const fs::path folder = trainers::RunFolderAt(out);
  if (!trainers::IsRunFolder(folder)) return absl::NotFoundError("it has not run.");
  ASSIGN_OR_RETURN(experiments::RunRecord record, experiments::ReadRun(folder));
  const experiments::Summary& summary = record.summary;
  if (summary.status == "finished" && !record.epochs.empty()) return record;
  return absl::AbortedError(summary.status == "failed"
                                ? "it failed: " + summary.error.substr(0, summary.error.find('\n'))
                                : "it has not finished.");
}

// A program records only what it knows to be settings, and need not give Lockstep its seed.
void DescribeProgram(const Json& variant, const std::string& out, const fs::path& folder, analysis::Run& run) {
  const Program program{variant.at("command"), variant.at("values")};
  const std::string seed = out.substr(out.rfind('-') + 1);
  if (int64_t number = 0; absl::SimpleAtoi(seed, &number)) run.seed = number;
  for (const auto& [key, value] : program.values) run.provenance->settings.try_emplace(key, value);
  run.provenance->replay_command = CommandLine(program.Arguments(seed, folder / out));
}

// Throws if `index` lacks a field.
Results ResultsOf(const fs::path& folder, const Json& index) {
  Results results = {.name = index.at("name"), .warnings = index.at("notes")};
  for (const Json& entry : index.at("variants")) {
    analysis::Variant variant = {.name = entry.at("name")};
    for (const Json& run : entry.at("runs")) {
      const absl::StatusOr<experiments::RunRecord> record = FinishedRun(folder / run.get<std::string>());
      absl::StatusOr<analysis::Run> read = record.ok() ? analysis::FromRunFolder(*record) : record.status();
      if (read.ok()) {
        if (entry.contains("values")) DescribeProgram(entry, run, folder, *read);
        variant.runs.push_back(*std::move(read));
      } else {
        results.warnings.push_back(absl::StrCat("Left out ", run.get<std::string>(), ", as ", read.status().message()));
      }
    }
    if (!variant.runs.empty()) results.variants.push_back(std::move(variant));
  }
  return results;
}

}  // namespace

bool IsStudyFolder(const fs::path& folder) {
  std::error_code ignored;
  return fs::is_regular_file(folder / kIndexFile, ignored);
}

fs::path SettingsFile(const fs::path& folder, const PlannedRun& run) { return (folder / run.folder).concat(".toml"); }

absl::Status CheckFolder(const fs::path& folder, const std::vector<PlannedRun>& plan) {
  if (trainers::IsRunFolder(folder))
    return Invalid(folder.string(), " holds a single run, not a study.\nChoose another --out.");
  for (const PlannedRun& run : plan) {
    if (!trainers::IsRunFolder(trainers::RunFolderAt(folder / run.folder))) continue;
    if (!run.program.command.empty()) {
      ASSIGN_OR_RETURN(const std::string earlier, ReadFile(SettingsFile(folder, run)));
      if (earlier == SettingsText(run)) continue;
      return Invalid((folder / run.folder).string(), " was run with another command, which ",
                     SettingsFile(folder, run).string(),
                     " has.\nChoose another --out, or delete the runs that should be made anew.");
    }
    ASSIGN_OR_RETURN(const Config earlier, experiments::ReadConfig(SettingsFile(folder, run)));
    for (const Setting* setting : Differences(earlier, run.config)) {
      if (setting->role == Role::kLocal || (setting->key == "threads" && earlier.threads + run.config.threads == 1))
        continue;  // One thread has the bits of the automatic choice.
      return Invalid((folder / run.folder).string(), " was run with ", setting->key, " = ", setting->Text(earlier),
                     ", and now it is ", setting->Text(run.config),
                     ".\nChoose another --out, or delete the runs that should be made anew.");
    }
  }
  return absl::OkStatus();
}

fs::path DefaultFolder(const fs::path& parent, const Study& study, const std::vector<PlannedRun>& plan) {
  for (int number = 1;; ++number) {
    fs::path folder = parent / absl::StrCat(FolderName(study.name), number > 1 ? absl::StrCat("-", number) : "");
    std::error_code ignored;
    if (!fs::exists(folder, ignored) || (IsStudyFolder(folder) && CheckFolder(folder, plan).ok())) return folder;
  }
}

absl::Status WritePlan(const fs::path& folder, const Study& study, const std::vector<PlannedRun>& plan) {
  Json index;
  index["format_version"] = kFormatVersion;
  index["name"] = study.name;
  index["notes"] = study.notes;
  for (const PlannedRun& run : plan) {
    Json& variant = index["variants"][run.variant];
    variant["name"] = run.config.name;
    if (!run.program.command.empty()) variant["command"] = run.program.command, variant["values"] = run.program.values;
    variant["runs"].push_back(run.folder.string());
    RETURN_IF_ERROR(MakeFolders((folder / run.folder).parent_path()));
    RETURN_IF_ERROR(WriteFileAtomically(SettingsFile(folder, run), SettingsText(run)));
  }
  return WriteFileAtomically(folder / kIndexFile, index.dump(2, ' ', false, Json::error_handler_t::replace) + "\n");
}

Progress ProgressOf(const fs::path& folder, const PlannedRun& run) {
  if (!trainers::IsRunFolder(trainers::RunFolderAt(folder / run.folder))) return Progress::kNotBegun;
  return FinishedRun(folder / run.folder).ok() ? Progress::kFinished : Progress::kBegun;
}

absl::StatusOr<Results> ReadResults(const fs::path& folder) {
  const std::string file = folder / kIndexFile;
  ASSIGN_OR_RETURN(const std::string text, ReadFile(file));
  try {
    const Json index = Json::parse(text);
    if (index.at("format_version").get<int>() > kFormatVersion)
      return Invalid(file, " is from a newer Lockstep.\nUse that one.");
    Results results = ResultsOf(folder, index);
    if (!results.variants.empty()) return results;
  } catch (const std::exception& error) {
    return Invalid(file, " is damaged: ", error.what(), "\nRun the study again; it keeps its finished runs.");
  }
  return Invalid("no run in ", folder.string(), " has finished, so there is nothing to report.");
}

}  // namespace lockstep::study
