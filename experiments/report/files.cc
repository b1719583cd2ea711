#include "experiments/report/files.h"

#include <algorithm>

#include "base/files.h"
#include "base/status.h"
#include "experiments/report/charts.h"
#include "experiments/report/csv.h"
#include "experiments/report/html.h"
#include "experiments/report/json.h"
#include "experiments/report/svg.h"

namespace lockstep::report {
namespace {

struct File {
  const char* name;
  std::string (*content)(const analysis::Comparison&);
};

constexpr File kFiles[] = {
    {"report.json", ReportJson}, {"report.csv", VariantsCsv}, {"report_epochs.csv", EpochsCsv}, {kPageFile, HtmlPage}};

}  // namespace

absl::Status WriteReport(const analysis::Comparison& comparison, const std::filesystem::path& folder) {
  RETURN_IF_ERROR(MakeFolders(folder));
  for (const Chart& chart : ChartsOf(comparison)) {
    const std::filesystem::path path = folder / (chart.id + ".svg");
    std::error_code ignored;
    if (chart.empty()) {
      std::filesystem::remove(path, ignored);
    } else {
      RETURN_IF_ERROR(WriteFileAtomically(path, SvgFile(chart)));
    }
  }
  for (const File& file : kFiles) RETURN_IF_ERROR(WriteFileAtomically(folder / file.name, file.content(comparison)));
  return absl::OkStatus();
}

bool IsReportFile(const std::filesystem::path& name) {
  return std::ranges::any_of(kFiles, [&](const File& file) { return name == file.name; });
}

}  // namespace lockstep::report
