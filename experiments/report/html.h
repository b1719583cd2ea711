#ifndef EXPERIMENTS_REPORT_HTML_H_
#define EXPERIMENTS_REPORT_HTML_H_

#include <string>

#include "experiments/analysis/comparison.h"

namespace lockstep::report {

// One page that loads nothing. Only the values on hover need its script.
std::string HtmlPage(const analysis::Comparison& comparison);

}  // namespace lockstep::report

#endif  // EXPERIMENTS_REPORT_HTML_H_
