#ifndef EXPERIMENTS_ANALYSIS_CAVEATS_H_
#define EXPERIMENTS_ANALYSIS_CAVEATS_H_

#include <optional>
#include <span>
#include <string>

#include "experiments/analysis/run.h"

// What a verdict seems to say and doesn't.
namespace lockstep::analysis {

// Whether the two differ, and only in settings that can't change a bit under the `ordered` reduction.
bool AreEqualByConstruction(const Variant& baseline, const Variant& variant);

// A sentence if all seeds of one of the variants take their first weights from one file; else nothing.
std::string SharedWeightsNote(std::span<const Variant* const> variants);

// Says that `ddp` and `horovod` are Lockstep's own, where a reader could take them for the tools of those names.
std::optional<std::string> OwnStrategiesNote(std::span<const Variant> variants);

}  // namespace lockstep::analysis

#endif  // EXPERIMENTS_ANALYSIS_CAVEATS_H_
