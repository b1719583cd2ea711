#ifndef TOOLS_CLI_MACHINE_H_
#define TOOLS_CLI_MACHINE_H_

#include "comm/agent/pinning.h"
#include "comm/plugin.h"
#include "experiments/run/placement.h"
#include "trainers/device/setup.h"
#include "trainers/settings/config.h"

namespace lockstep::tools {

// This machine, as far as a run with `config` cares. A run that asks for the CPU leaves the GPU driver alone.
inline experiments::Machine SurveyMachine(const Config& config) {
  experiments::Machine machine{.cores = comm::AllowedCores(),
                               .plugins = comm::AvailablePlugins(),
                               .cpu_has_bf16 = !trainers::Bfloat16Instructions().empty()};
  if (config.device != "cpu") machine.survey = trainers::SurveyGpus();
  if (!machine.survey.gpus.empty()) machine.build = trainers::DescribeCudaBuild();
  return machine;
}

}  // namespace lockstep::tools

#endif  // TOOLS_CLI_MACHINE_H_
