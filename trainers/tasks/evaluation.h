#ifndef TRAINERS_TASKS_EVALUATION_H_
#define TRAINERS_TASKS_EVALUATION_H_

#include <cstdint>
#include <vector>

#include "absl/status/statusor.h"
#include "comm/job.h"
#include "data/batches.h"
#include "data/dataset.h"
#include "lockstep/model.h"

namespace lockstep::trainers {

struct Score {
  double loss = 0;
  double accuracy = 0;
  std::vector<int64_t> hits;    // By class.
  std::vector<int64_t> images;  // By class.
};

// The model's outputs for images in channels-last memory.
at::Tensor Forward(const models::Model& model, const at::Tensor& images);

// Tests `model` on each test image once. Ranks share out batches that are the same for any number of them, and all
// get the result. It leaves the model in training mode.
absl::StatusOr<Score> Evaluate(const models::Model& model, const data::Dataset& dataset, data::Batches& batches,
                               comm::Job& job);

}  // namespace lockstep::trainers

#endif  // TRAINERS_TASKS_EVALUATION_H_
