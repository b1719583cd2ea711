#include "tools/cli/compare/reporting.h"

#include <algorithm>
#include <cmath>
#include <cstdio>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"
#include "absl/strings/strip.h"
#include "base/status.h"
#include "base/text.h"
#include "experiments/analysis/comparison.h"
#include "experiments/report/files.h"
#include "experiments/report/terminal.h"
#include "experiments/report/text.h"

namespace lockstep::tools {
namespace {

constexpr char kGroup[] = "Verdict";
// In the order of analysis::Metric.
constexpr std::string_view kMetrics[] = {"early-loss", "final-loss", "drop-rate", "accuracy"};

absl::StatusOr<std::optional<double>> Share(const Arguments& arguments, const std::string& flag) {
  const std::optional<std::string> given = arguments.Last(flag);
  if (!given) return std::nullopt;
  std::string_view text = *given;
  const double whole = absl::ConsumeSuffix(&text, "%") ? 100 : 1;
  if (double value = 0; absl::SimpleAtod(text, &value) && value > 0 && value < whole) return value / whole;
  return Invalid("--", flag, " must lie between 0 and 100%, and is '", *given, "'.\nWrite 5% or 0.05, say.");
}

absl::Status ParseMetric(std::string_view text, analysis::Criteria& criteria) {
  criteria.metric = static_cast<analysis::Metric>(std::ranges::find(kMetrics, absl::AsciiStrToLower(text)) - kMetrics);
  if (criteria.metric != analysis::Metric::kFigure) return absl::OkStatus();
  const std::optional<bool> higher = absl::ConsumeSuffix(&text, ":higher") ? true
                                     : absl::ConsumeSuffix(&text, ":lower")
                                         ? false
                                         : analysis::IsHigherBetter(std::string(text));
  if (!higher) {
    return Invalid("--metric must be one of ", absl::StrJoin(kMetrics, ", "), " or a logged figure, and the name '",
                   text, "' doesn't say which way is better.\nFor a figure, write ", text, ":higher or ", text,
                   ":lower.");
  }
  criteria.figure = text;
  criteria.higher_is_better = *higher;
  return absl::OkStatus();
}

std::string TitleOf(const std::vector<analysis::Variant>& variants) {
  constexpr size_t kMostNamed = 3;
  if (variants.size() > kMostNamed)
    return absl::StrCat(variants.size() - 1, " variants against ", variants.front().name);
  return absl::StrJoin(variants, " vs ",
                       [](std::string* out, const analysis::Variant& variant) { *out += variant.name; });
}

}  // namespace

std::vector<Flag> ReportFlags() {
  return {
      {"metric", "NAME",
       "Judge convergence by early-loss (the mean of epochs 1-5), final-loss, drop-rate, accuracy, or a logged figure "
       "such as test_loss or reward:higher. [early-loss]",
       kGroup},
      {"margin", "SHARE", "A difference in convergence too small to matter. [2%]", kGroup},
      {"time-margin", "SHARE", "The same for the time of an epoch. [5%]", kGroup},
      {"target-loss", "LOSS", "Report the epochs and seconds to this loss. [the lowest that all runs reach]", kGroup},
      {"target-accuracy", "SHARE", "The same for this test accuracy. [the highest that all runs reach]", kGroup},
      {"title", "TEXT", "The report's heading.", kGroup},
  };
}

absl::StatusOr<ReportOptions> ParseReportOptions(const Arguments& arguments) {
  ReportOptions options = {.title = arguments.Last("title").value_or("")};
  if (const std::optional<std::string> metric = arguments.Last("metric"))
    RETURN_IF_ERROR(ParseMetric(*metric, options.criteria));
  ASSIGN_OR_RETURN(const std::optional<double> margin, Share(arguments, "margin"));
  ASSIGN_OR_RETURN(const std::optional<double> time_margin, Share(arguments, "time-margin"));
  options.criteria.margin = margin.value_or(options.criteria.margin);
  options.criteria.time_margin = time_margin.value_or(options.criteria.time_margin);
  ASSIGN_OR_RETURN(options.targets.accuracy, Share(arguments, "target-accuracy"));
  if (const std::optional<std::string> text = arguments.Last("target-loss")) {
    double& loss = options.targets.loss.emplace();
    if (!absl::SimpleAtod(*text, &loss) || !std::isfinite(loss))
      return Invalid("--target-loss must be a number, not '", *text, "'.");
  }
  return options;
}

absl::Status Report(std::vector<analysis::Variant> variants, const std::vector<std::string>& warnings,
                    const ReportOptions& options, const std::filesystem::path& folder) {
  if (options.criteria.metric == analysis::Metric::kFigure)
    RETURN_IF_ERROR(analysis::CheckAllHave(variants, options.criteria.figure));
  const std::string title = options.title.empty() ? TitleOf(variants) : options.title;
  analysis::Comparison comparison = analysis::Compare(std::move(variants), options.criteria, options.targets);
  comparison.title = title;
  comparison.warnings.insert(comparison.warnings.begin(), warnings.begin(), warnings.end());
  RETURN_IF_ERROR(report::WriteReport(comparison, folder));
  printf("%s\n", report::TerminalReport(comparison).c_str());
  for (const std::string& warning : comparison.warnings) PrintWarning(report::Printable(warning));
  printf("Report: %s\n", (folder / report::kPageFile).c_str());
  return absl::OkStatus();
}

}  // namespace lockstep::tools
