#ifndef EXPERIMENTS_REPORT_CSV_H_
#define EXPERIMENTS_REPORT_CSV_H_

#include <string>

#include "experiments/analysis/comparison.h"

namespace lockstep::report {

// A row for each variant.
std::string VariantsCsv(const analysis::Comparison& comparison);

// A row for each variant and epoch.
std::string EpochsCsv(const analysis::Comparison& comparison);

}  // namespace lockstep::report

#endif  // EXPERIMENTS_REPORT_CSV_H_
