#ifndef EXPERIMENTS_REPORT_TABLES_H_
#define EXPERIMENTS_REPORT_TABLES_H_

#include <string>
#include <vector>

#include "experiments/analysis/comparison.h"

// The figures and phrases that the page and the terminal share. Nothing here is escaped yet.
namespace lockstep::report {

struct TableColumn {
  std::string heading;
  std::vector<std::string> cells;  // One for each variant.
};

struct Table {
  std::string title;
  std::vector<TableColumn> columns;  // Without the variants' names.
};

// Leaves out the columns and the tables in which no variant has a figure.
std::vector<Table> TablesOf(const analysis::Comparison& comparison);

// "0.4061 ± 0.0021", with the half-width of the interval if there is one.
std::string WithInterval(const analysis::Estimate& estimate, int digits);
// "89.85% ± 0.21"
std::string PercentWithInterval(const analysis::Estimate& share);

// "step 120, 0.41 s lost: rank 2 on node-b died."
std::string ChangeText(const analysis::Change& change);

// "loss, line 3: Epoch 1 loss 0.41"
std::string OriginText(const analysis::Origin& origin);

// What a variant changes against the first, and how far apart their curves are, as sentences.
std::vector<std::string> RemarksOn(const analysis::Comparison& comparison, const analysis::VariantResult& result);

}  // namespace lockstep::report

#endif  // EXPERIMENTS_REPORT_TABLES_H_
