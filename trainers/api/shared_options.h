#ifndef TRAINERS_API_SHARED_OPTIONS_H_
#define TRAINERS_API_SHARED_OPTIONS_H_

#include "base/text.h"
#include "trainers/api/client.h"

namespace lockstep::trainers {

// Sets what RunOptions and DataParallelOptions have alike, as SetOptions does.
void SetSharedOptions(Config& config, const auto& options) {
  SetOptions(config, {{"comm", options.comm},
                      {"device", options.device},
                      {"strategy", options.strategy},
                      {"reduction", options.reduction},
                      {"compression", options.compression},
                      {"bucket_mb", ExactText(options.bucket_mb)},
                      {"fusion_threshold_mb", ExactText(options.fusion_threshold_mb)},
                      {"cycle_time_ms", ExactText(options.cycle_time_ms)},
                      {"interface", options.interface},
                      {"timeout", ExactText(options.timeout)}});
}

}  // namespace lockstep::trainers

#endif  // TRAINERS_API_SHARED_OPTIONS_H_
