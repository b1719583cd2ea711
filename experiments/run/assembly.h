#ifndef EXPERIMENTS_RUN_ASSEMBLY_H_
#define EXPERIMENTS_RUN_ASSEMBLY_H_

#include "absl/status/statusor.h"
#include "data/dataset.h"
#include "lockstep/model.h"
#include "trainers/optim/schedule.h"
#include "trainers/settings/config.h"

// From settings to the objects that carry them out. Each may throw what LibTorch throws.
namespace lockstep::experiments {

// Refuses a built-in model that `processes` on this machine have no memory for, before any is allocated.
absl::Status CheckMemory(const Config& config, const data::Dataset& dataset, int processes, bool training);

// The model for `dataset`, once it is seen to take its images and to have an output for each class.
absl::StatusOr<models::Model> BuildModel(const Config& config, const data::Dataset& dataset, at::Device device,
                                         models::ReplicaGather gather);

// Why the run's bits depend on the CPU and the threads, as a clause, or nothing if they don't.
std::string WhyUnportable(const Config& config, const data::Dataset& dataset);

// Refuses a batch that BatchNorm can't take.
absl::Status CheckBatches(const Config& config, const trainers::EpochPlan& plan, const models::Model& model);

}  // namespace lockstep::experiments

#endif  // EXPERIMENTS_RUN_ASSEMBLY_H_
