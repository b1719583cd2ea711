#ifndef EXPERIMENTS_ANALYSIS_SEEDS_H_
#define EXPERIMENTS_ANALYSIS_SEEDS_H_

#include <string>
#include <vector>

#include "experiments/analysis/run.h"

namespace lockstep::analysis {

// Only seeds are independent draws, so all statistics start from this: one run for each seed, the mean of its reruns
// and ranks. Runs with the same losses are reruns whatever they are called, and so are all runs of a variant in which
// some name no seed. Says in `warnings` when it has merged any.
Variant OneRunPerSeed(const Variant& variant, std::vector<std::string>& warnings);

// Whether two runs have the same epochs with the very same finite losses.
bool SameLosses(const Run& a, const Run& b);

}  // namespace lockstep::analysis

#endif  // EXPERIMENTS_ANALYSIS_SEEDS_H_
