#ifndef TRAINERS_JOB_OPTIONS_H_
#define TRAINERS_JOB_OPTIONS_H_

#include "comm/job.h"
#include "trainers/settings/config.h"

namespace lockstep::trainers {

inline comm::JobOptions JobOptionsOf(const Config& config) {
  return {.interface = config.interface, .timeout = std::chrono::duration<double>(config.timeout)};
}

}  // namespace lockstep::trainers

#endif  // TRAINERS_JOB_OPTIONS_H_
