#ifndef EXPERIMENTS_REPORT_TERMINAL_H_
#define EXPERIMENTS_REPORT_TERMINAL_H_

#include <string>

#include "experiments/analysis/comparison.h"

namespace lockstep::report {

// A small loss plot, the tables and, last since it stays on the screen, the verdict. Without the comparison's warnings.
std::string TerminalReport(const analysis::Comparison& comparison);

}  // namespace lockstep::report

#endif  // EXPERIMENTS_REPORT_TERMINAL_H_
