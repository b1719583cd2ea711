#include "experiments/report/html.h"

#include <algorithm>
#include <cmath>
#include <span>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/substitute.h"
#include "base/text.h"
#include "base/version.h"
#include "experiments/report/assets.h"
#include "experiments/report/charts.h"
#include "experiments/report/svg.h"
#include "experiments/report/tables.h"
#include "experiments/report/text.h"

namespace lockstep::report {
namespace {

using absl::StrAppend;
using absl::Substitute;
using analysis::Comparison;
using analysis::Outcome;
using analysis::VariantResult;
using analysis::Verdict;
using analysis::Verdicts;

// One drawing scaled down to a phone would have unreadable text, so there are two, and page.css shows one.
constexpr int kWideChart = 880;
constexpr int kNarrowChart = 360;

std::string Paragraph(std::string_view kind, std::string_view text) {
  return text.empty() ? "" : Substitute("<p class=\"$0\">$1</p>\n", kind, Escaped(text));
}

std::string NameWithSwatch(const Comparison& comparison, const VariantResult& result) {
  return InlineSwatch(static_cast<int>(&result - comparison.results.data())) + Escaped(result.variant.name);
}

std::string Subtitle(const Comparison& comparison) {
  int64_t runs = 0;
  for (const VariantResult& result : comparison.results) runs += std::ssize(result.variant.runs);
  std::vector<std::string> parts = {Counted(std::ssize(comparison.results), "variant"), Counted(runs, "run")};
  if (const auto& provenance = comparison.results.front().variant.runs.front().provenance) {
    for (const char* key : {"model", "dataset"}) {
      if (provenance->settings.contains(key)) parts.push_back(provenance->settings.at(key).value);
    }
    if (provenance->environment.contains("device")) parts.push_back(provenance->environment.at("device"));
  }
  return absl::StrJoin(parts, " · ");
}

std::string Clause(Outcome outcome, const std::string& names, bool several) {
  const std::string bold = Substitute("<b>$0</b>", NameOf(outcome));
  if (outcome == Outcome::kCantTell) return absl::StrCat(bold, " for ", names);
  if (outcome == Outcome::kSameBits) return absl::StrCat(names, several ? " give the " : " gives the ", bold);
  return absl::StrCat(names, several ? " are " : " is ", bold);
}

// One sentence with the variants sorted by their outcome.
std::string Gist(const Comparison& comparison, std::string_view subject, Verdict Verdicts::* aspect) {
  std::vector<std::string> clauses;
  for (const Outcome outcome :
       {Outcome::kBetter, Outcome::kWorse, Outcome::kSameBits, Outcome::kEquivalent, Outcome::kCantTell}) {
    std::vector<std::string> names;
    bool by_construction = outcome == Outcome::kSameBits;
    for (const VariantResult& result : std::span(comparison.results).subspan(1)) {
      if (((*result.verdicts).*aspect).outcome != outcome) continue;
      names.push_back(Substitute("<q>$0</q>", Escaped(result.variant.name)));
      by_construction &= result.equal_by_construction;
    }
    const bool all = names.size() > 1 && names.size() + 1 == comparison.results.size();
    if (names.empty()) continue;
    clauses.push_back(Clause(outcome, all ? "all" : absl::StrJoin(names, " and "), names.size() > 1) +
                      (by_construction ? ", by construction" : ""));
  }
  return Substitute("$0: $1.", subject, absl::StrJoin(clauses, "; "));
}

// The difference and its interval, on a line with no difference in the middle and the margin shaded.
std::string Gauge(const Verdict& verdict) {
  if (!verdict.difference) return "";
  const double difference = *verdict.difference;
  const analysis::Interval interval =
      verdict.test ? verdict.test->interval : analysis::Interval{difference, difference};
  const double reach = 1.1 * std::max({2 * verdict.margin, -interval.low, interval.high});
  if (!std::isfinite(reach)) return "";
  const auto place = [&](double share) { return std::round(500 * (1 + share / reach)) / 10; };
  return Substitute(
      R"(<div class="gauge" aria-hidden="true"><i class="margin" style="left:$0%;right:$0%"></i><i class="zero"></i>)"
      R"(<i class="interval" style="left:$1%;right:$2%"></i><i class="estimate" style="left:$3%"></i></div>)",
      place(-verdict.margin), place(interval.low), place(-interval.high), place(difference));
}

std::string VerdictBlock(std::string_view subject, const Verdict& verdict) {
  return Substitute(R"(<div><div class="$0"><p class="outcome"><span>$1</span> <b>$2</b></p>$3</div><p>$4</p></div>)",
                    absl::StrReplaceAll(NameOf(verdict.outcome), {{" ", "-"}, {"'", ""}}), subject,
                    NameOf(verdict.outcome), Gauge(verdict), Escaped(verdict.explanation));
}

std::string VerdictSection(const Comparison& comparison) {
  const VariantResult& baseline = comparison.results.front();
  std::string html =
      comparison.results.size() == 1
          ? Paragraph("lead", "There is one variant, so there is nothing to judge it against.")
          : Substitute("<p class=\"lead\">Against <q>$0</q><br>$1<br>$2</p>\n", Escaped(baseline.variant.name),
                       Gist(comparison, "In convergence", &Verdicts::convergence),
                       Gist(comparison, "In time", &Verdicts::time));
  for (const std::string& note : comparison.notes) html += Paragraph("note", note);
  for (const std::string& warning : comparison.warnings) html += Paragraph("warning", warning);
  for (const VariantResult& result : std::span(comparison.results).subspan(1)) {
    StrAppend(
        &html,
        Substitute(
            R"(<article class="card"><h3>$0 <span class="aside">against $1</span></h3><div class="pair">$2$3</div>)",
            NameWithSwatch(comparison, result), Escaped(baseline.variant.name),
            VerdictBlock("Convergence", result.verdicts->convergence), VerdictBlock("Time", result.verdicts->time)),
        Paragraph("aside", absl::StrJoin(RemarksOn(comparison, result), " ")),
        Paragraph("warning",
                  result.unfairness.empty() ? "" : "May be unfair. " + absl::StrJoin(result.unfairness, " ")),
        "</article>\n");
  }
  if (comparison.results.size() > 1) {
    html +=
        Paragraph("aside",
                  "A dot is the measured difference, its line the interval, and the grey band the margin around no "
                  "difference. Intervals widen with the number of tests, so that equal variants are called better or "
                  "worse in at most one comparison in twenty.");
  }
  return html;
}

std::string ChartSections(const Comparison& comparison) {
  std::string html;
  for (const Chart& chart : ChartsOf(comparison)) {
    if (chart.empty()) continue;
    const bool has_bands =
        std::ranges::any_of(chart.series, [](const Series& s) { return s.points.front().band.has_value(); });
    std::string caption = has_bands        ? "Lines are means over seeds, and bands their 95% intervals."
                          : chart.by_clock ? "Start-up and testing are not counted."
                                           : "";
    if (!chart.marks.empty()) caption += " A stroke on the axis marks a worker that came or went, or a restart.";
    StrAppend(&html, Substitute("<figure id=\"$0\"><h2>$1</h2>\n<div class=\"wide\">$2</div>\n<div "
                                "class=\"narrow\">$3</div>\n$4</figure>\n",
                                chart.id, Escaped(chart.title), InlineSvg(chart, kWideChart),
                                InlineSvg(chart, kNarrowChart), Paragraph("aside", caption)));
  }
  return html;
}

std::string TableSection(const Comparison& comparison) {
  std::string html = "<h2>The numbers</h2>\n";
  const bool has_changes = std::ranges::any_of(comparison.results, [](const auto& r) { return r.summary.changes > 0; });
  for (const Table& table : TablesOf(comparison)) {
    StrAppend(&html, R"(<div class="scroll" tabindex="0"><table><thead><tr><th scope="col">)", Escaped(table.title),
              "</th>");
    for (const TableColumn& column : table.columns)
      StrAppend(&html, "<th scope=\"col\">", Escaped(column.heading), "</th>");
    html += "</tr></thead><tbody>\n";
    for (size_t row = 0; row < comparison.results.size(); ++row) {
      StrAppend(&html, "<tr><th scope=\"row\">", NameWithSwatch(comparison, comparison.results[row]), "</th>");
      for (const TableColumn& column : table.columns) StrAppend(&html, "<td>", Escaped(column.cells[row]), "</td>");
      html += "</tr>\n";
    }
    html += "</tbody></table></div>\n";
  }
  return html +
         Paragraph(
             "aside",
             "Each figure is a mean over seeds, ± half of its 95% interval. The drop rate is the mean fall in "
             "loss an epoch over the first five; a run that gains most within its first epoch has a low one. "
             "Waiting is rank 0's share of training time spent waiting for communication." +
                 std::string(has_changes ? " Training is the share that was not lost to changes of workers." : ""));
}

std::string RunSection(const Comparison& comparison) {
  std::string html = "<section class=\"runs\"><h2>The runs, and how to replay them</h2>\n";
  for (const VariantResult& result : comparison.results) {
    StrAppend(&html, "<h3>", NameWithSwatch(comparison, result), "</h3>\n");
    for (const analysis::Run& run : result.variant.runs) {
      if (!run.provenance) {
        html += Paragraph("aside", absl::StrCat("Imported from ", run.source, ": ", run.taken, "."));
        std::vector<std::string> lines;
        for (const analysis::Origin& origin : run.origins) lines.push_back(Escaped(OriginText(origin)));
        StrAppend(&html, "<pre>", absl::StrJoin(lines, "\n"), "</pre>\n");
        continue;
      }
      const std::string& digest = run.provenance->weights_sha256;
      StrAppend(&html,
                Paragraph("aside", absl::StrCat("Seed ", run.seed.value_or(0),
                                                digest.empty() ? " · unfinished" : " · weights " + digest.substr(0, 12),
                                                run.provenance->replayable ? "" : " · not replayable bit for bit")),
                "<pre>", Escaped(run.provenance->replay_command), "</pre>\n");
      std::vector<std::string> changes;
      for (const analysis::Change& change : run.provenance->changes) changes.push_back(Escaped(ChangeText(change)));
      if (!changes.empty()) {
        StrAppend(&html, "<details><summary>", Counted(std::ssize(changes), "change"), " of workers</summary><pre>",
                  absl::StrJoin(changes, "\n"), "</pre></details>\n");
      }
    }
  }
  return html + "</section>\n";
}

}  // namespace

std::string HtmlPage(const Comparison& comparison) {
  const std::string body =
      absl::StrCat(Paragraph("aside", Subtitle(comparison)), "<section id=\"verdict\">", VerdictSection(comparison),
                   "</section>\n", ChartSections(comparison), TableSection(comparison), RunSection(comparison));
  return Substitute(R"(<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>$0</title>
<link rel="icon" href="data:,">
<style>$1$2</style>
</head>
<body>
<main>
<h1>$0</h1>
$3<footer>Written by Lockstep $4. Beside this file are the charts as SVG, and the numbers as JSON and CSV.</footer>
</main>
<div id="tip" hidden></div>
<script>$5</script>
</body>
</html>
)",
                    Escaped(comparison.title), kChartCss, kPageCss, body, BuildVersion(), kHoverJs);
}

}  // namespace lockstep::report
