#ifndef EXPERIMENTS_REPORT_SVG_H_
#define EXPERIMENTS_REPORT_SVG_H_

#include <string>

#include "experiments/report/charts.h"

// Draws charts that are not empty. A variant has its own colour, dashes and marker, so that none of the three is needed
// to tell it, and curves that coincide show through each other.
namespace lockstep::report {

// An element for a page that has chart.css. Its text has its natural size at `width` pixels.
std::string InlineSvg(const Chart& chart, int width);

// A file of its own, with its title and styles.
std::string SvgFile(const Chart& chart);

// The sample of a variant's line that legends show.
std::string InlineSwatch(int style);

}  // namespace lockstep::report

#endif  // EXPERIMENTS_REPORT_SVG_H_
