#include "experiments/config/config_file.h"

#include <toml++/toml.h>

#include <algorithm>
#include <set>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_split.h"
#include "base/encoding.h"
#include "base/files.h"
#include "base/status.h"
#include "base/text.h"
#include "experiments/config/limited_file.h"
#include "trainers/settings/settings.h"

namespace lockstep::experiments {
namespace {

constexpr size_t kMostMib = 1;
constexpr int kMostKeyParts = 8;

// The length of the string or comment that starts `text`, or 1.
size_t TokenLength(std::string_view text) {
  const char quote = text.front();
  if (quote == '#') return std::min(text.find('\n'), text.size());
  if (quote != '"' && quote != '\'') return 1;
  const std::string mark(text.starts_with(std::string(3, quote)) ? 3 : 1, quote);
  size_t end = mark.size();
  while (end < text.size() && !text.substr(end).starts_with(mark)) end += quote == '"' && text[end] == '\\' ? 2 : 1;
  // A string of several lines may end in quotes of its own.
  return std::min(mark.size() == 3 ? text.find_first_not_of(quote, end) : end + 1, text.size());
}

// toml++ limits how deep arrays and inline tables nest, but follows a dotted key until the stack overflows.
absl::Status CheckKeyDepth(std::string_view text, const std::string& source) {
  int parts = 1;
  for (size_t at = 0; at < text.size(); at += TokenLength(text.substr(at))) {
    if (std::string_view("=,\n").find(text[at]) != std::string_view::npos) parts = 1;
    if (text[at] != '.' || ++parts <= kMostKeyParts) continue;
    return Invalid(source, ":", 1 + std::ranges::count(text.substr(0, at), '\n'), ": this has more than ",
                   kMostKeyParts, " parts between its dots, the limit for a key.\nIf it is text, put it in quotes.");
  }
  return absl::OkStatus();
}

// What the parser's own words leave the user to guess, as the fault is hard to see.
std::string_view LikelyCause(std::string_view text, size_t line_number) {
  std::string_view line;
  for (const std::string_view next : absl::StrSplit(text, '\n')) {
    if (line_number-- == 0) break;
    line = absl::StripAsciiWhitespace(next);
  }
  if (line.starts_with("```")) return "\nRemove the code fence, ```, above and below the settings.";
  if (absl::StrContains(line, '\r')) return "\nIts lines end in CR alone. Save it with LF or CRLF.";
  if (absl::StrContains(line, "\u00a0")) return "\nThe line has a no-break space. Type a plain one in its place.";
  if (absl::StrContains(line, "\u201c")) return "\nThe line has curly quotes. Type straight ones.";
  if (line.ends_with("True") || line.ends_with("False")) return "\nWrite true and false in lower case.";
  return "";
}

std::string Where(const toml::source_region& region) {
  return absl::StrCat(region.path ? *region.path : "", ":", region.begin.line, ": ");
}

absl::Status Apply(const Setting& setting, const toml::node& node, Config& config) {
  if (const auto* text = node.as_string()) return setting.Set(config, text->get());
  if (const auto* whole = node.as_integer()) return setting.Set(config, absl::StrCat(whole->get()));
  if (const auto* real = node.as_floating_point()) return setting.Set(config, ExactText(real->get()));
  if (const auto* truth = node.as_boolean()) return setting.Set(config, truth->get() ? "true" : "false");
  return Invalid("must be a single number, text, true or false.");
}

}  // namespace

absl::StatusOr<std::string> ReadTomlText(const std::filesystem::path& path) {
  return ReadLimitedFile(path, kMostMib, "an experiment or a study");
}

absl::StatusOr<toml::table> ParseToml(std::string_view text, const std::string& source) {
  std::string storage;
  ASSIGN_OR_RETURN(text, AsUtf8(source, text, storage));
  RETURN_IF_ERROR(CheckKeyDepth(text, source));
  try {
    return toml::parse(text, std::string_view(source));
  } catch (const toml::parse_error& error) {
    const size_t line = error.source().begin.line;
    return Invalid(source, ":", line, ": this is not valid TOML. ", error.description(), ".", LikelyCause(text, line));
  }
}

absl::Status ApplyTable(const toml::table& table, Config& config) {
  std::set<const Setting*> seen;
  for (const auto& [key, node] : table) {
    const std::string where = Where(node.source());
    if (node.is_table() || node.is_array_of_tables()) {
      return Invalid(where, "an experiment has no sections, and this has [", key.str(),
                     "].\nPut its settings at the top level. If the file is a study, use `lockstep study`.");
    }
    const absl::StatusOr<const Setting*> setting = FindSetting(key.str());
    RETURN_IF_ERROR(Prefixed(setting.status(), where));
    if (!seen.insert(*setting).second) return Invalid(where, key.str(), " is set twice, in two spellings.");
    RETURN_IF_ERROR(Prefixed(Apply(**setting, node, config), where, key.str(), " "));
  }
  return absl::OkStatus();
}

absl::StatusOr<Config> ParseConfig(std::string_view text, const std::string& source, Config base) {
  ASSIGN_OR_RETURN(const toml::table table, ParseToml(text, source));
  if (table.empty()) return Invalid(source, " holds no settings.\nAn experiment names at least its model and dataset.");
  if (table.contains("own_program"))
    return Invalid(source, " records a run of a program with its own loop.\nStart that program to train it again.");
  if (table.contains("seeds") || table.contains("variants")) {
    return Invalid(source, " is a study, not one experiment.\nRun it with `lockstep study`.");
  }
  RETURN_IF_ERROR(ApplyTable(table, base));
  return base;
}

std::filesystem::path FindExperiment(const std::filesystem::path& path) {
  std::error_code ignored;
  if (path.has_parent_path() || std::filesystem::is_regular_file(path, ignored)) return path;
  std::filesystem::path installed = ProgramPath().parent_path().parent_path() / "share/lockstep/experiments" / path;
  installed.replace_extension(".toml");
  return std::filesystem::exists(installed, ignored) ? installed : path;
}

absl::StatusOr<Config> ReadConfig(const std::filesystem::path& path, Config base) {
  ASSIGN_OR_RETURN(const std::string text, ReadTomlText(FindExperiment(path)));
  base.name = path.stem().string();
  return ParseConfig(text, path.string(), std::move(base));
}

}  // namespace lockstep::experiments
