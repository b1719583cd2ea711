#include "tools/cli/compare/inputs.h"

#include <glob.h>

#include <algorithm>
#include <filesystem>
#include <set>

#include "absl/strings/match.h"
#include "base/status.h"
#include "experiments/analysis/run_folder.h"
#include "experiments/config/limited_file.h"
#include "experiments/run/run_record.h"
#include "experiments/study/folder.h"

namespace lockstep::tools {
namespace {

namespace fs = std::filesystem;
using analysis::Variant;

struct Input {
  fs::path path;
  std::string group;
};

std::vector<std::string> Matches(const std::string& pattern) {
  if (std::error_code ignored; fs::exists(pattern, ignored)) return {pattern};
  glob_t found = {};
  glob(pattern.c_str(), GLOB_BRACE | GLOB_TILDE, nullptr, &found);
  std::vector<std::string> paths(found.gl_pathv, found.gl_pathv + found.gl_pathc);
  globfree(&found);
  return paths;
}

absl::Status AddGroup(const std::string& group, std::vector<Input>& inputs) {
  const size_t equals = group.find('=');
  if (equals == std::string::npos || equals == 0)
    return Invalid("--group=", group, " is not NAME=PATH.\nWrite it like --group='ddp=logs/ddp-*.csv'.");
  const std::string name = group.substr(0, equals);
  const std::vector<std::string> paths = Matches(group.substr(equals + 1));
  if (paths.empty())
    return Invalid("--group=", group, " matches no file or folder.\nGive the path from the current folder.");
  for (const std::string& path : paths) {
    std::error_code ignored;
    auto input =
        std::ranges::find_if(inputs, [&](const Input& listed) { return fs::equivalent(listed.path, path, ignored); });
    if (input == inputs.end()) input = inputs.insert(input, {path});
    if (!input->group.empty() && input->group != name) {
      return Invalid(path, " is in the groups '", input->group, "' and '", name, "'.\nNarrow one of them.");
    }
    input->group = name;
  }
  return absl::OkStatus();
}

// The last `depth` parts of the path. A file's extension comes only when that is all that tells it from another.
std::string Tail(const fs::path& path, int depth, bool with_extension) {
  std::error_code ignored;
  fs::path rest = fs::absolute(path, ignored).lexically_normal();
  if (!rest.has_filename()) rest = rest.parent_path();
  std::string tail = with_extension || fs::is_directory(path, ignored) ? rest.filename() : rest.stem();
  for (rest = rest.parent_path(); --depth > 0 && rest.has_filename(); rest = rest.parent_path())
    tail = rest.filename() / tail;
  return tail;
}

// The shortest tail of its path that no other input has.
std::string NameOf(const Input& input, const std::vector<Input>& inputs) {
  constexpr int kDeepest = 8;
  for (int depth = 1; depth <= kDeepest; ++depth) {
    for (const bool with_extension : {false, true}) {
      std::string name = Tail(input.path, depth, with_extension);
      const auto clashes = [&](const Input& other) {
        return other.path != input.path && other.group.empty() && Tail(other.path, depth, with_extension) == name;
      };
      if (std::ranges::none_of(inputs, clashes)) return name;
    }
  }
  return Tail(input.path, 1, false);
}

std::set<fs::path> EntriesOf(const fs::path& folder) {
  std::error_code ignored;
  std::set<fs::path> entries(fs::directory_iterator(folder, ignored), {});
  std::erase_if(
      entries, [](const fs::path& entry) { return entry.extension().string().starts_with(trainers::kSetAsideSuffix); });
  return entries;
}

std::set<fs::path> RunsIn(const fs::path& folder) {
  if (trainers::IsRunFolder(folder)) return {folder};
  std::set<fs::path> runs;
  for (const fs::path& entry : EntriesOf(folder)) {
    if (trainers::IsRunFolder(trainers::RunFolderAt(entry))) runs.insert(trainers::RunFolderAt(entry));
  }
  return runs;
}

// Keras writes into the subfolders "train" and "validation", and tensorboardX into "Loss/train" beside a file of its
// own. Any other subfolder is another run.
std::set<fs::path> EventFilesIn(const fs::path& folder) {
  std::set<fs::path> files, deeper;
  bool has_its_own = false;
  std::error_code error;
  for (fs::recursive_directory_iterator entry(folder, error); !error && entry != end(entry); entry.increment(error)) {
    if (entry.depth() == 2) entry.disable_recursion_pending();
    const fs::path& path = entry->path();
    if (!absl::StrContains(path.filename().string(), "tfevents")) continue;
    has_its_own |= entry.depth() == 0;
    if (entry.depth() > 0 && analysis::PhaseWordOfFolder(path.parent_path().filename().string()).empty()) continue;
    (entry.depth() == 2 ? deeper : files).insert(path);
  }
  if (has_its_own) files.merge(deeper);
  return files;
}

absl::StatusOr<std::string> ReadLog(const fs::path& path) {
  return experiments::ReadLimitedFile(path, analysis::kMostLogMib, "a log");
}

absl::StatusOr<analysis::ImportedLog> Import(const fs::path& path, const analysis::LogOptions& options) {
  if (std::error_code ignored; !fs::is_directory(path, ignored)) {
    ASSIGN_OR_RETURN(const std::string bytes, ReadLog(path));
    return analysis::ImportLog(path, bytes, options);
  }
  const std::set<fs::path> files = EventFilesIn(path);
  if (files.empty()) {
    return Invalid(path.string(),
                   " holds neither a run, nor runs, nor a study, nor TensorBoard events.\nFor logs, list the files, or "
                   "make one variant of them with --group='NAME=",
                   (path / "*").string(), "'.");
  }
  analysis::EventLog events;
  for (const fs::path& file : files) {
    ASSIGN_OR_RETURN(const std::string bytes, ReadLog(file));
    RETURN_IF_ERROR(events.Add(file, bytes));
  }
  return analysis::ImportEvents(path, events, options);
}

absl::StatusOr<Variant> ReadRuns(const fs::path& folder, const std::set<fs::path>& runs,
                                 std::vector<std::string>& warnings) {
  Variant variant;
  for (const fs::path& run : runs) {
    ASSIGN_OR_RETURN(const experiments::RunRecord record, experiments::ReadRun(run));
    if (record.summary.status != "finished") {
      warnings.push_back(absl::StrCat(run.string(), " has not finished: its status is '", record.summary.status, "'."));
    }
    if (record.epochs.empty()) continue;
    ASSIGN_OR_RETURN(variant.runs.emplace_back(), analysis::FromRunFolder(record));
  }
  if (variant.runs.empty())
    return Invalid(folder.string(),
                   " has no finished epoch.\nLet it run, or continue it with `lockstep train --resume`.");
  return variant;
}

// A variant has no name unless the input itself gives one.
absl::StatusOr<Inputs> Read(const fs::path& path, const analysis::LogOptions& options) {
  if (study::IsStudyFolder(path)) {
    ASSIGN_OR_RETURN(study::Results results, study::ReadResults(path));
    return Inputs{results.name, std::move(results.variants), results.warnings};
  }
  if (const std::set<fs::path> runs = RunsIn(path); !runs.empty()) {
    Inputs inputs;
    ASSIGN_OR_RETURN(Variant variant, ReadRuns(path, runs, inputs.warnings));
    inputs.variants.push_back(std::move(variant));
    return inputs;
  }
  Inputs inputs;
  for (const fs::path& entry : EntriesOf(path)) {
    const std::set<fs::path> runs = RunsIn(entry);
    if (runs.empty()) continue;
    ASSIGN_OR_RETURN(inputs.variants.emplace_back(), ReadRuns(entry, runs, inputs.warnings));
    inputs.variants.back().name = entry.filename();
  }
  if (!inputs.variants.empty()) return inputs;
  ASSIGN_OR_RETURN(analysis::ImportedLog log, Import(path, options));
  return Inputs{"", std::move(log.variants), log.warnings};
}

}  // namespace

absl::StatusOr<Inputs> ReadInputs(const std::vector<std::string>& paths, const std::vector<std::string>& groups,
                                  const analysis::LogOptions& options) {
  std::vector<Input> inputs;
  for (const std::string& path : paths) inputs.push_back({path});
  for (const std::string& group : groups) RETURN_IF_ERROR(AddGroup(group, inputs));

  Inputs all;
  std::set<std::string> group_names;
  for (const Input& input : inputs) {
    ASSIGN_OR_RETURN(Inputs own, Read(input.path, options));
    if (inputs.size() == 1) all.study_name = own.study_name;
    std::ranges::move(own.warnings, std::back_inserter(all.warnings));
    for (Variant& variant : own.variants) {
      const std::string source = input.group.empty() ? NameOf(input, inputs) : input.group;
      const std::string name = variant.name.empty() ? source
                               : inputs.size() == 1 ? variant.name
                                                    : absl::StrCat(source, ": ", variant.name);
      const auto find = [&] { return std::ranges::find(all.variants, variant.name, &Variant::name); };
      variant.name = name;
      const auto joins = [&] { return !input.group.empty() && group_names.contains(variant.name); };
      for (int number = 2; find() != all.variants.end() && !joins(); ++number)
        variant.name = absl::StrCat(name, " (", number, ")");
      if (joins()) {
        std::ranges::move(variant.runs, std::back_inserter(find()->runs));
        continue;
      }
      if (!input.group.empty()) group_names.insert(variant.name);
      all.variants.push_back(std::move(variant));
    }
  }
  return all;
}

}  // namespace lockstep::tools
