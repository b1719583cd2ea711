#ifndef EXPERIMENTS_ANALYSIS_NUMBER_TEXT_H_
#define EXPERIMENTS_ANALYSIS_NUMBER_TEXT_H_

#include <string>

// Numbers as people read them.
namespace lockstep::analysis {

// With `digits` significant digits, or all that are before the point: "0.4061", "26,031", "1.2e-07".
std::string Rounded(double value, int digits = 4);

// With as few digits as it takes, up to six: "0.5", "20".
std::string Brief(double value);

// A share with two digits, or more where it would else look like all: "1.2%", "0.00031%", "99.71%", "140%".
std::string Percent(double share);
std::string SignedPercent(double share);

}  // namespace lockstep::analysis

#endif  // EXPERIMENTS_ANALYSIS_NUMBER_TEXT_H_
