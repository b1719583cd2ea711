#include "tools/cli/compare/compare_command.h"

#include <algorithm>
#include <cstdio>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"
#include "base/status.h"
#include "experiments/report/files.h"
#include "experiments/report/tables.h"
#include "experiments/report/text.h"
#include "tools/cli/compare/inputs.h"
#include "tools/cli/compare/reporting.h"

namespace lockstep::tools {
namespace {

namespace fs = std::filesystem;
using analysis::Variant;

constexpr char kLogGroup[] = "Logs of other frameworks";

std::vector<std::string> AllOf(const Arguments& arguments, const std::string& flag) {
  return arguments.flags.contains(flag) ? arguments.flags.at(flag) : std::vector<std::string>();
}

absl::StatusOr<analysis::LogOptions> ParseLogOptions(const Arguments& arguments) {
  analysis::LogOptions options = {.pattern = arguments.Last("pattern").value_or("")};
  for (const std::string& column : AllOf(arguments, "column")) RETURN_IF_ERROR(options.vocabulary.Explain(column));
  if (const std::optional<std::string> rows = arguments.Last("rows")) {
    const std::string rule = absl::AsciiStrToLower(*rows);
    if (rule != "mean" && rule != "last") return Invalid("--rows must be mean or last, not '", *rows, "'.");
    options.rows = rule == "mean" ? analysis::RowRule::kMean : analysis::RowRule::kLast;
  }
  if (const std::optional<std::string> steps = arguments.Last("steps-per-epoch")) {
    if (!absl::SimpleAtoi(*steps, &options.steps_per_epoch) || options.steps_per_epoch < 1) {
      return Invalid("--steps-per-epoch must be a whole number of at least 1, not '", *steps, "'.");
    }
  }
  return options;
}

absl::Status PutFirst(const std::string& name, std::vector<Variant>& variants) {
  const auto baseline = std::ranges::find(variants, name, &Variant::name);
  if (baseline == variants.end()) {
    return Invalid(
        "--baseline names '", name, "', which is no variant.\nThe variants are '",
        absl::StrJoin(variants, "', '", [](std::string* out, const Variant& v) { *out += report::Printable(v.name); }),
        "'.");
  }
  std::rotate(variants.begin(), baseline, baseline + 1);
  return absl::OkStatus();
}

absl::Status RefuseToOverwriteALog(const std::vector<Variant>& variants, const fs::path& out) {
  for (const Variant& variant : variants) {
    for (const analysis::Run& run : variant.runs) {
      const fs::path name = fs::path(run.source).filename();
      if (std::error_code ignored; report::IsReportFile(name) && fs::equivalent(run.source, out / name, ignored)) {
        return Invalid("the report would overwrite ", run.source, ".\nChoose another --out.");
      }
    }
  }
  return absl::OkStatus();
}

void PrintWhatWasTaken(const std::vector<Variant>& variants) {
  std::string text;
  for (const Variant& variant : variants) {
    for (const analysis::Run& run : variant.runs) {
      if (run.provenance) continue;
      text += report::Printable(absl::StrCat(variant.name, ": ", run.source, " is ", run.taken, ".")) + "\n";
      for (const analysis::Origin& origin : run.origins) {
        absl::StrAppend(&text, "  ", report::Printable(report::OriginText(origin)), "\n");
      }
    }
  }
  if (!text.empty()) printf("%s\n", text.c_str());
}

absl::StatusOr<int> Compare(const Arguments& arguments) {
  const std::vector<std::string> groups = AllOf(arguments, "group");
  if (arguments.positional.empty() && groups.empty()) {
    return Invalid(
        "there is nothing to compare.\nName run folders, a study's folder or logs: lockstep compare runs/ddp "
        "horovod.csv");
  }
  ASSIGN_OR_RETURN(ReportOptions options, ParseReportOptions(arguments));
  ASSIGN_OR_RETURN(const analysis::LogOptions log_options, ParseLogOptions(arguments));
  ASSIGN_OR_RETURN(Inputs inputs, ReadInputs(arguments.positional, groups, log_options));
  if (const std::optional<std::string> name = arguments.Last("baseline"))
    RETURN_IF_ERROR(PutFirst(*name, inputs.variants));
  if (options.title.empty()) options.title = inputs.study_name;
  const fs::path out = arguments.Last("out").value_or("runs/report");
  RETURN_IF_ERROR(RefuseToOverwriteALog(inputs.variants, out));
  PrintWhatWasTaken(inputs.variants);
  RETURN_IF_ERROR(Report(std::move(inputs.variants), inputs.warnings, options, out));
  return 0;
}

}  // namespace

Command CompareCommand() {
  std::vector<Flag> flags = {
      {"out", "DIR", "Where the report goes. [runs/report]"},
      {"group", "NAME=PATH",
       "Makes one variant of the runs or logs that PATH matches. Quote its wildcards. May be repeated."},
      {"baseline", "NAME", "The variant that the others are judged against. [the first]"},
      {"column", "ROLE=NAME",
       "Says which column or key holds the epoch, loss, accuracy, seconds, elapsed, ... May be repeated.", kLogGroup},
      {"pattern", "REGEX", "Reads the lines that match, by groups named epoch, loss, accuracy, seconds, ...",
       kLogGroup},
      {"rows", "mean|last", "How several rows of an epoch become one. [mean; for running means and tests, last]",
       kLogGroup},
      {"steps-per-epoch", "N", "How many steps make an epoch, in logs that name none.", kLogGroup},
  };
  std::ranges::move(ReportFlags(), std::back_inserter(flags));
  return {.name = "compare",
          .summary = "Compare runs and other frameworks' logs, and write a report",
          .positional_name = "RUN_OR_LOG...",
          .positional_help =
              "A run's folder, a folder of runs or of such folders, a study's folder, or a log: CSV, JSON, TensorBoard "
              "events or console "
              "output.",
          .flags = std::move(flags),
          .footer =
              "Examples:\n"
              "  lockstep compare runs/ddp runs/horovod --out report\n"
              "  lockstep compare runs/my_study --group 'PyTorch=logs/ddp-seed*.csv' --out report",
          .run = Compare,
          .error_status = 2};
}

}  // namespace lockstep::tools
